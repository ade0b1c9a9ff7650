"""Running the exports of format versions 1 and 2, whose first graph includes the encoders."""

from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from pydantic import ConfigDict, Field

from owseg.core.errors import UsageError
from owseg.core.regions import Candidates
from owseg.inference.graphs.runner import OnnxRunner
from owseg.inference.graphs.session import Arrays, Graph, usable_threads
from owseg.inference.model_folder import OLD_GRAPH
from owseg.inference.runner import Encoded
from owseg.postprocess.regrowing import Boxes
from owseg.postprocess.settings import ImageSettings


class OldExportSettings(ImageSettings):
    model_config = ConfigDict(extra="ignore")

    regrow_rounds: int = Field(0, ge=0)


def refuse(*_: Any, **__: Any) -> NoReturn:
    raise UsageError("An export of an earlier release can only predict. Export its original again.")


class OldExportRunner(OnnxRunner):
    describe = maps = prompt = refuse

    def _found(self, encoded: Encoded, count: int) -> Arrays:
        encoded.prepared = self._run("network", encoded.features, count=count)
        return encoded.prepared

    def decode(self, encoded: Encoded, boxes: Boxes, images: Any) -> Candidates:
        """Version 1 takes a `box`. Version 2 takes `boxes`, and pads them all to the largest."""
        masks = []
        for box in boxes:
            out = self._run("masks", encoded.prepared, box=box, boxes=box[None])
            cells = out["cells"][0] if "cells" in out else out["logits"]
            layout = np.append(0, out.get("grids", (1, 1)))[None]
            masks.append(Candidates.from_cells(cells, layout, out["regions"], out["scores"]))
        return Candidates.joined(masks)


def open_old_export(
    folder: Path, settings: OldExportSettings, device: str | None, threads: int | None
) -> OldExportRunner:
    graphs = {
        "network": Graph(folder / OLD_GRAPH, device),
        "masks": Graph(folder / "masks.onnx", device),
    }
    return OldExportRunner(graphs, dict(settings), usable_threads(threads), refuse)
