"""`owseg serve`: the model over HTTP, for other programs and for Label Studio."""
