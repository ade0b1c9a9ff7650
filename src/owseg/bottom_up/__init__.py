"""Part masks from an image's own colours and contours, and their store."""
