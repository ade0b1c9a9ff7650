"""Class-agnostic Mask R-CNN (He et al., 2017), `method = "maskrcnn"`: UDOS's baseline.

- model.py joins rpn.py and heads.py, and objective.py has their losses.
- oln.py and ldet.py hold what OLN and LDET change. Each has a recipe of its own name.
"""
