"""Class-agnostic Mask R-CNN, with each of UDOS's published additions as a switch."""
