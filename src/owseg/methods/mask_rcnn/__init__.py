"""Class-agnostic Mask R-CNN (He et al., 2017), with OLN in oln.py and LDET in ldet.py."""
