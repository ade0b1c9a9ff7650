"""The names within a folder of results."""

INSTANCES = "instances.json"
PAGE = "index.html"
OVERLAYS = "overlays"
STAGES = "stages"
