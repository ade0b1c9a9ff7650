"""Putting all that a model needs into one folder."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch

from owseg.core.progress import track
from owseg.exporting.pieces import INPUTS, pieces
from owseg.exporting.tracing import write_graph
from owseg.exporting.weights import linked, stored_weights
from owseg.inference.graphs.sets import SHIPPED_GRAPHS, GraphSet
from owseg.inference.model_folder import ModelRecord, encoder_folder, write_record
from owseg.inference.torch_runner import TorchRunner
from owseg.methods.owsegnet.model import OwsegNet
from owseg.model import Model
from owseg.nn.encoders.pretrained import FILES
from owseg.nn.encoders.staged import StagedEncoder
from owseg.postprocess.settings import ImageSettings


def write_export(model: Model, folder: Path) -> ModelRecord:
    """Write a model that torch runs. It is traced only if the package has no graphs for it."""
    runner = model.runner
    assert isinstance(runner, TorchRunner)
    for each in track(runner.encoder.checkpoints, "Copying encoders"):
        (folder / encoder_folder(each.name)).mkdir(parents=True)
        for name in FILES:
            shutil.copyfile(each.folder / name, folder / encoder_folder(each.name) / name)
    hashes = runner.encoder.hashes
    record = model.write(
        folder,
        {
            "encoders": hashes,
            "own_encoders": [*hashes],
            "folder": folder,
            "graphs": None,
            "scores": None,
        },
    )
    with TemporaryDirectory() as scratch:
        if isinstance(shipped := record.with_graphs().graphs, str):
            graphs, home = GraphSet.shipped(shipped), SHIPPED_GRAPHS
        else:
            graphs, home = _traced(runner, record, Path(scratch)), Path(scratch)
        for files, suffix in ((graphs.float32, ".onnx"), (graphs.int8, ".int8.onnx")):
            for role, name in files.items():
                files[role] = role + suffix
                onnx.save(linked(home / name, folder, record), folder / files[role])
    write_record(folder, record := record.model_copy(update={"graphs": graphs}))
    return record


@torch.no_grad()
def _traced(runner: TorchRunner, record: ModelRecord, home: Path) -> GraphSet:
    encoder, free = runner.encoder, {*ImageSettings.model_fields, "encoders", "regrow_rounds"}
    if is_ours := isinstance(runner.network, OwsegNet):
        free |= {*INPUTS} - (set() if record.settings["grouping"] else {"grouping"})
    fixed = {name: value for name, value in record.settings.items() if name not in free}
    graphs = GraphSet(
        method=record.method,
        checkpoints=[*record.encoders.values()],
        fixed=fixed,
        float32={},
        int8={},
    )
    # The quality of a ResNet or Swin in int8 has not been measured.
    in_int8 = [f"encoder{i}" for i, x in enumerate(encoder.members) if type(x) is not StagedEncoder]
    for role, piece in track(list(pieces(encoder, runner.network)), "Tracing graphs"):
        graphs.float32[role] = f"{role}.onnx"
        if role in (*in_int8, *(("pyramid", "network", "masks") if is_ours else ())):
            graphs.int8[role] = f"{role}.int8.onnx"
        write_graph(
            piece, home / f"{role}.onnx", stored_weights(piece.module, encoder), role in graphs.int8
        )
    return graphs
