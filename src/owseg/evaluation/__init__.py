"""Class-agnostic recall and precision under named protocols."""
