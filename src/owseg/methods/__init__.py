"""The methods, each a config, a network and an objective. registry.py lists them by name.

- owsegnet/: our own network, which the shipped `default`, `accurate` and `fast` are.
- udos/ and tois/: the two papers, as published.
- mask_rcnn/ and mask2former/: the networks that those two build on, and their baselines.
- ggn/ and ssn.py: networks that make parts for another method to learn from.

Importing a method's config must not import torch.
"""
