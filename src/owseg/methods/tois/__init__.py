"""TOIS (Xue et al.), `method = "tois"`: Mask2Former that learns from incomplete labels.

- foreground.py (figure 6) is the foreground branch, and model.py adds it to Mask2Former.
- losses.py has the foreground and consistency losses.
- objective.py is algorithm 1. Its teacher, which any method may use, is in nn/teacher.py.
"""
