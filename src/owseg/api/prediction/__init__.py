"""The steps of the `predict` verb: options, a plan, segmenting into a journal, and the files."""
