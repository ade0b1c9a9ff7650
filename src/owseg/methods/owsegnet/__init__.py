"""OwsegNet, `method = "owsegnet"`: the shipped network. It is our own, and is in no paper.

It keeps UDOS's stages (propose, group, refine, rank), with a dense first stage in place of
Mask R-CNN and SAM's decoder as the mask head.

- model.py wires the stages, and objective.py has their losses.
- box_head.py refines the boxes, and similar.py raises the scores of objects that look alike.
- mask_heads.py, windowed_head.py and decoder.py make masks, and prompt_decoder.py answers clicks.
- imitation.py is the further loss of `fast`'s encoder (nn/encoders/conv.py), when that trains.
- sam_masks.py finds unannotated objects with SAM, for the shipped models to learn from.
"""
