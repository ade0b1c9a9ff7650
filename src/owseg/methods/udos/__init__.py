"""UDOS (Kalluri et al.). The published network, `method = "udos"`, reads in the paper's order:

- parts.py (section 3.1): a Mask R-CNN learns and predicts parts of objects.
- grouping.py (3.2): parts with similar features are clustered.
- refinement.py (3.3): second RoI heads refine and rank the parts and the groups.
- model.py and objective.py put these together for prediction and for training.

"""
