"""TOIS (Xue et al.), in its appendix's order: foreground.py, model.py, losses.py, objective.py."""
