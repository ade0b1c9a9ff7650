"""Annotation files, each format's reader beside its writer."""
