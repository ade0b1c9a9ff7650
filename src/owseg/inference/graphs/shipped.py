"""The graphs that come with the package. They hold no weights, and so serve many models.

`make graphs` writes them. `NAME.json` lists the kinds of model that were made for a shipped one.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, TypeAdapter
from safetensors import safe_open

from owseg.inference.graphs.int8 import LEVELS, weight_levels
from owseg.inference.graphs.runner import OnnxRunner, usable_threads
from owseg.inference.graphs.session import Arrays, Graph
from owseg.inference.model_folder import SHIPPED_GRAPHS, WEIGHTS, ModelRecord
from owseg.inference.runner import Runner
from owseg.inference.weight_files import check_encoders, check_shapes, read_weights
from owseg.methods.owsegnet.config import OwsegNetConfig
from owseg.methods.tois.config import ToisConfig
from owseg.nn.config import NetworkConfig
from owseg.nn.encoders.pretrained import Pretrained

CONFIGS: dict[str, type[NetworkConfig]] = {"owsegnet": OwsegNetConfig, "tois": ToisConfig}
"""The methods that may have graphs."""

TRAINED = "trained"
"""The source of the weights in a model's own folder. That of an encoder's is their SHA-256."""

Shapes = dict[str, list[int]]


class Kind(BaseModel):
    """The graphs that serve all models with the same method, encoders and structure.

    Attributes:
        checkpoints: the SHA-256 of each encoder's weights.
        fixed: the settings that shaped the graphs. Others are their inputs, or play no part.
        encoders: this and the rest are the names of graphs, as `OnnxRunner` takes them.
    """

    method: str
    checkpoints: list[str]
    fixed: dict[str, Any]
    encoders: list[str]
    network: str
    masks: str | None = None
    prompts: str | None = None

    def fits(self, config: NetworkConfig) -> bool:
        return all(getattr(config, name) == value for name, value in self.fixed.items())


KINDS = TypeAdapter(list[Kind])


@dataclass(frozen=True)
class GraphFiles:
    """Where a graph lies: in float32, in int8 if that pays, and the list of its weights."""

    name: str

    def graph(self, int8: bool) -> Path:
        return SHIPPED_GRAPHS / self.name / ("int8.onnx" if int8 else "float32.onnx")

    @property
    def weights(self) -> Path:
        return SHIPPED_GRAPHS / self.name / "weights.json"

    def shapes(self) -> dict[str, Shapes]:
        """Return, by source, the name and shape of each tensor that the graph must be given."""
        return json.loads(self.weights.read_bytes())


def shipped_kinds() -> Iterator[Kind]:
    for path in sorted(SHIPPED_GRAPHS.glob("*.json")):
        yield from KINDS.validate_json(path.read_bytes())


def kinds_for(record: ModelRecord) -> list[Kind]:
    """List the kinds with a model's method and the encoders that it was trained on."""
    own = (record.method, set(record.encoders.values()))
    return [kind for kind in shipped_kinds() if (kind.method, set(kind.checkpoints)) == own]


def open_shipped(
    folder: Path,
    record: ModelRecord,
    config: NetworkConfig,
    int8: bool,
    threads: int | None,
    with_torch: Callable[[], Runner],
) -> OnnxRunner | None:
    """Bind a model's weights to the graphs of its kind, if there are any."""
    kinds = [kind for kind in kinds_for(record) if kind.fits(config)]
    if not kinds:
        return None
    checkpoints = Pretrained.named(*config.encoders, pins=record.pins)
    check_encoders(folder, record, {each.name: each.sha256 for each in checkpoints})
    paths = {each.sha256: each.folder.absolute() / WEIGHTS for each in checkpoints}
    if not (kind := next((kind for kind in kinds if kind.checkpoints == list(paths)), None)):
        return None
    # These are read now, since training may replace them while the model is in use.
    trained = read_weights(folder / WEIGHTS, "np")

    def graph(name: str) -> Graph:
        files = GraphFiles(name)
        shapes = files.shapes()
        needed = shapes.get(TRAINED, {})
        check_shapes(folder, needed, {key: trained[key].shape for key in needed if key in trained})
        is_int8 = int8 and files.graph(int8=True).exists()
        weights = partial(_weights, shapes, trained, paths, is_int8)
        return Graph(files.graph(is_int8), "cpu", weights)

    return OnnxRunner(
        settings=dict(config),
        threads=usable_threads(threads),
        network=graph(kind.network),
        masks=graph(kind.masks) if kind.masks else None,
        encoders=[graph(name) for name in kind.encoders],
        prompts=graph(kind.prompts) if kind.prompts else None,
        with_torch=with_torch,
    )


def _weights(
    shapes: Mapping[str, Shapes], trained: Arrays, paths: Mapping[str, Path], int8: bool
) -> Arrays:
    weights: Arrays = {LEVELS: np.array([weight_levels()], np.float32)} if int8 else {}
    for source, names in shapes.items():
        if source == TRAINED:
            weights |= {name: np.asarray(trained[name], np.float32) for name in names}
        else:
            # A mapped file would count towards the process's memory, on top of the copies.
            with safe_open(paths[source], "np", backend="pread") as file:
                weights |= {name: file.get_tensor(name).reshape(names[name]) for name in names}
    return weights
