"""Copy-paste scenes: further training images, composed from a training set's own photos.

`compose.py` plans a scene, `canvas.py` keeps its pixels and masks in step, and the other files
supply what goes into it.
"""
