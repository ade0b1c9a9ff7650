"""Class-agnostic Mask2Former (Cheng et al., 2022), `method = "mask2former"`: TOIS's baseline.

- model.py joins pixel_decoder.py, queries.py and query_decoder.py.
- objective.py trains it, with matcher.py and losses.py.
"""
