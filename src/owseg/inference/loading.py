"""Forwards to owseg/loading.py, until the last imports have moved."""

from owseg.loading import as_model

__all__ = ["as_model"]
