"""Research datasets that have a layout of their own."""
