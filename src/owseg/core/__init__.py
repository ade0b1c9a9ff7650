"""The types that every layer shares, and reading images."""
