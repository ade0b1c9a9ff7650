"""Which graphs a model has. A graph holds no weights, so one set of them serves many models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

SHIPPED_GRAPHS = Path(__file__).parents[1] / "shipped/graphs"

TRAINED = "trained"
"""The source of the weights in a model's own file. That of an encoder's is its graph's role."""

FileName = Annotated[str, Field(pattern=r"^[\w-]+(\.int8)?\.onnx$")]


class GraphSet(BaseModel):
    """The graphs for all models of one method, encoders and structure. See docs/deploying.md.

    Attributes:
        checkpoints: the SHA-256 of each encoder, or its name if any weights of it will do.
        fixed: the settings that shaped the graphs. The others are their inputs, or play no part.
        float32: the file of each graph, by its role.
        int8: the same for the graphs that can also run in int8.
    """

    method: str
    checkpoints: list[str]
    fixed: dict[str, Any]
    float32: dict[str, FileName]
    int8: dict[str, FileName]

    @classmethod
    def shipped(cls, name: str) -> "GraphSet":
        return cls.model_validate_json((SHIPPED_GRAPHS / f"{name}.set.json").read_bytes())

    def files(self) -> list[str]:
        return [*self.float32.values(), *self.int8.values()]

    def misfits(self, settings: Mapping[str, Any]) -> list[str]:
        """Return the names of those `settings`, given as in JSON, that the graphs cannot follow."""
        return [name for name, value in self.fixed.items() if settings.get(name, value) != value]


def weight_list(graph: Path) -> Path:
    """Return the file that lists a graph's weights: {source: {name: shape}}."""
    return graph.with_name(graph.name.partition(".")[0] + ".weights.json")


def shipped_sets() -> list[str]:
    return sorted(path.name.partition(".")[0] for path in SHIPPED_GRAPHS.glob("*.set.json"))


def set_for(method: str, encoders: Mapping[str, str], settings: Mapping[str, Any]) -> str | None:
    """Name the package's graphs for a model that is being made, given its encoders' hashes."""
    for name in shipped_sets():
        graphs = GraphSet.shipped(name)
        if (graphs.method, len(graphs.checkpoints)) == (method, len(encoders)):
            pairs = zip(graphs.checkpoints, encoders.items(), strict=True)
            if all(known in own for known, own in pairs) and not graphs.misfits(settings):
                return name
    return None
