import pytest
import torch
from skimage import data

import owseg
from owseg.inference.model_folder import find_model, read_record
from owseg.methods.owsegnet.config import OwsegNetConfig
from owseg.training.data.int8_encoder import Int8Encoder


def test_int8_features_are_close_to_torchs_and_are_cached_apart():
    record = read_record(find_model("fast"))
    encoder = OwsegNetConfig(**record.settings).frozen_encoder(record.pins)
    in_int8 = Int8Encoder(encoder, record)
    images = torch.stack([torch.tensor(f()[:96, :128]) for f in (data.astronaut, data.coffee)])
    exact, rounded = encoder(images), in_int8(images)
    assert rounded.keys() == exact.keys()
    for name, maps in exact.items():
        assert 0.95 < torch.cosine_similarity(maps, rounded[name]).mean() < 0.99999
    assert in_int8.hashes != encoder.hashes


def test_encoders_without_graphs_are_refused(tiny_run, shapes, tmp_path):
    with pytest.raises(owseg.UsageError, match="int8_features needs"):
        owseg.train(shapes, tmp_path, init=tiny_run.model, settings={"int8_features": True})
