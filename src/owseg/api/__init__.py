"""The verbs, a file each, and what they keep in their output folders."""
