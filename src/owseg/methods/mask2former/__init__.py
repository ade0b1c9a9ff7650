"""Mask2Former (Cheng et al., 2022), class-agnostic."""
