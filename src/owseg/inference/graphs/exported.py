"""Opening a folder that `export` wrote."""

from pathlib import Path

from pydantic import ConfigDict, Field

from owseg.inference.graphs.runner import OnnxRunner, usable_threads
from owseg.inference.graphs.session import Graph
from owseg.inference.model_folder import GRAPH, MASK_GRAPH
from owseg.postprocess.settings import ImageSettings


class ExportedSettings(ImageSettings):
    """The settings that the code around the graphs needs."""

    model_config = ConfigDict(extra="ignore")

    regrow_rounds: int = Field(0, ge=0)
    # It only guides which boxes share a call, and so is kept out of the model's digest.
    window_margin: float = Field(0, ge=0, exclude=True)


def open_export(
    folder: Path, settings: ExportedSettings, device: str | None, threads: int | None
) -> OnnxRunner:
    """Open its graphs at once, so that a damaged one is reported before any photo is read."""
    folder = folder.absolute()  # Another number of threads opens them again, later.
    threads, network, masks = usable_threads(threads), Graph(folder / GRAPH, device), None
    if network.session(threads).get_outputs()[0].name == "boxes":
        masks = Graph(folder / MASK_GRAPH, device)
        masks.session(threads)
    return OnnxRunner(dict(settings), threads, network, masks)
