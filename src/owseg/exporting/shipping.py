"""Makes the package's graphs: `python -m owseg.exporting.shipping [FILE...]`.

Each `NAME.set.json` beside them says which graphs to make, and for what structure. No trained
weights are needed, and a graph that several sets share is made once.
"""

import sys

import torch

from owseg.core.storage.hub import PINS
from owseg.exporting.pieces import pieces
from owseg.exporting.tracing import write_graph
from owseg.exporting.weights import stored_weights
from owseg.inference.graphs.sets import SHIPPED_GRAPHS, GraphSet, shipped_sets
from owseg.inference.model_folder import SHIPPED, read_record
from owseg.methods.registry import METHODS


@torch.no_grad()
def main(wanted: set[str]) -> None:
    """Make the named float32 files and their int8 versions, or else all."""
    sets = list(map(GraphSet.shipped, shipped_sets()))
    wanted = wanted or {name for graphs in sets for name in graphs.float32.values()}
    pins = PINS | read_record(SHIPPED / "fast").pins
    names = {pin.sha256: name for name, pin in PINS.items()}
    for graphs in (each for each in sets if wanted & {*each.float32.values()}):
        method, encoders = METHODS[graphs.method], [names.get(x, x) for x in graphs.checkpoints]
        config = method.config.model_validate(graphs.fixed | {"encoders": encoders})
        encoder = config.frozen_encoder(pins)
        for role, piece in pieces(encoder, method.network(config, encoder).eval()):
            if (name := graphs.float32[role]) in wanted:
                wanted.remove(name)
                stored = stored_weights(piece.module, encoder)
                write_graph(piece, SHIPPED_GRAPHS / name, stored, int8=role in graphs.int8)


if __name__ == "__main__":
    main(set(sys.argv[1:]))
