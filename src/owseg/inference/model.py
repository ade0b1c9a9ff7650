"""Forwards to owseg/model.py, until the last imports have moved."""

from owseg.model import Model, check_request

__all__ = ["Model", "check_request"]
