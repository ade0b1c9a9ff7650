"""Mask2Former (Cheng et al., 2022), class-agnostic. Start at model.py, then read losses.py."""
