"""Pretrained encoders: images in, named feature maps out."""
