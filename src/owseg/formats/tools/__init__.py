"""The formats of labelling tools and trainers."""
