"""The methods, which registry.py lists. Importing a method's settings must not import torch."""
