"""COCO, and the formats that build on it."""
