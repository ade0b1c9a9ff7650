"""Overlays, and the page that shows them."""
