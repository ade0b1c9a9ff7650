"""The labelling app: its project, its server and its page."""
