"""Type aliases that every package uses."""

import os

Size = tuple[int, int]
"""(height, width)."""

PathLike = str | os.PathLike[str]
FileLike = PathLike | bytes
"""A file's path, or its content."""
