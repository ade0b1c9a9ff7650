"""TOIS (Xue et al.): Mask2Former, a foreground branch, and a loss that makes the two agree."""
