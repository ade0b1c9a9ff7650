"""Tiny encoders with random weights, and a model trained on them."""

import gc
import pickle
from unittest.mock import patch

import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from safetensors.torch import save_file
from torchvision.models import resnet18

import owseg
from builders import write_json, write_shapes
from owseg.methods.registry import METHODS
from owseg.training.pictures import draw_curves

STATEFUL = {"ema": 0.9, "teacher": True, "teacher_after": 0, "pseudo_score": 0, "flip": True}
STATEFUL |= {"parts": "grid", "batch_size": 2, "workers": 0}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# The networks are so small that a second thread only waits for the first.
torch.set_num_threads(1)


def pytest_collection_finish():
    """torch and transformers hold a million objects, which each collection would visit again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _without_curves():
    """Plotting takes a third of a tiny run's time. Runs in other processes still do it."""
    with patch("owseg.training.trainer.draw_curves", lambda *_: None):
        yield


@pytest.fixture
def with_curves(monkeypatch):
    monkeypatch.setattr("owseg.training.trainer.draw_curves", draw_curves)


@pytest.fixture(scope="session")
def once(request, tmp_path_factory):
    """Call `make(folder)` in the first process that asks, and give all of them its result."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if hasattr(request.config, "workerinput") else own

    def result_of(name, make):
        result = common / f"{name}.pickle"
        with FileLock(common / f"{name}.lock"):
            if not result.exists():
                result.write_bytes(pickle.dumps(make(tmp_path_factory.mktemp(name))))
        return pickle.loads(result.read_bytes())

    return result_of


@pytest.fixture(scope="session")
def tiny_sam(once):
    return once("sam", write_tiny_sam)


@pytest.fixture(scope="session")
def tiny_dino(once):
    return once("dino", write_tiny_dino)


def write_tiny_sam(folder):
    from transformers import Sam2Config, Sam2Model  # It takes seconds, and most tests do without.

    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "embed_dim_per_stage": [8, 16, 32, 64],
        "blocks_per_stage": [1, 1, 2, 1],
        "num_attention_heads_per_stage": [1, 1, 2, 2],
        "global_attention_blocks": [3],
    }
    config = Sam2Config(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": [64, 32, 16, 8],
            "backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]],
            "fpn_hidden_size": 64,
        },
        prompt_encoder_config={"hidden_size": 64, "image_size": 128},
        mask_decoder_config={
            "hidden_size": 64,
            "mlp_dim": 32,
            "num_attention_heads": 2,
            "iou_head_hidden_dim": 16,
            "dynamic_multimask_via_stability": False,
        },
    )
    torch.manual_seed(0)
    model = Sam2Model(config)
    # transformers starts several weights at zero, which would hide a term that we left out.
    for name, weight in model.named_parameters():
        is_gain = "norm" in name and name.endswith("weight")
        weight.data = torch.randn_like(weight) * 0.1 + is_gain
    model.prompt_encoder.shared_embedding.load_state_dict(model.shared_image_embedding.state_dict())
    model.save_pretrained(folder)
    return str(folder)


def write_tiny_dino(folder):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def random_resnet(tmp_path_factory):
    """A ResNet-18 in timm's layout, whose batch norms have statistics that matter."""
    torch.manual_seed(0)
    model = resnet18()
    for _ in range(5):
        model(torch.randn(2, 3, 64, 64))
    folder = tmp_path_factory.mktemp("resnet")
    save_file(model.state_dict(), folder / "model.safetensors")
    write_json(folder / "config.json", {"architecture": "resnet18"})
    return str(folder)


@pytest.fixture(scope="session")
def tiny_rcnn_settings(random_resnet):
    """Shrinks any of the paper's recipes."""
    widths = {"width": 16, "box_width": 64, "iou_width": 16, "mask_width": 16, "mask_layers": 2}
    return widths | {
        "encoders": [random_resnet],
        "trained_stages": 0,
        "image_size": 128,
        "finest_stride": 8,
        "anchor_sizes": [32, 48, 64, 128],
        "train_proposals": 100,
        "test_proposals": 100,
        "roi_samples": 32,
        "masks_per_image": 4,
        "optimizer": "adamw",
        "learning_rate": 0.003,
        "warm_up_steps": 10,
        "largest_gradient": 5,
        "batch_size": 1,
        "cache_gb": 1,
    }


@pytest.fixture(scope="session")
def tiny_tois_settings(random_resnet):
    """Shrinks any of TOIS's recipes."""
    widths = {"width": 16, "mask_width": 8, "pixel_hidden": 16, "decoder_hidden": 32}
    return widths | {
        "encoders": [random_resnet],
        "trained_stages": 0,
        "image_size": 128,
        "heads": 2,
        "pixel_layers": 1,
        "decoder_layers": 3,
        "queries": 8,
        "mask_points": 256,
        "learning_rate": 0.003,
        "warm_up_steps": 10,
        "largest_gradient": 5,
        "batch_size": 1,
        "crop": 0,
        "cutout": "none",
    }


@pytest.fixture(scope="session")
def tiny_settings(tiny_sam, tiny_dino):
    return {
        "encoders": [tiny_sam, tiny_dino],
        "image_size": 128,
        "predict_zoom": 1,
        "objectness_power": 0,
        "similarity_boost": 0,
        "parts_per_image": 64,
        "width": 16,
        "learning_rate": 0.005,
        "pretrained_rate": 1,
        "parts": "none",
    }


@pytest.fixture(scope="module", params=[*METHODS, "rivals"])
def tiny_method(request, tiny_settings, tiny_rcnn_settings, tiny_tois_settings):
    """The arguments of `train` for two steps of each method."""
    common = {key: tiny_rcnn_settings[key] for key in ("encoders", "image_size", "width")}
    rivals = {"class_score": "centerness", "cutout": "background", "intact_masks": True}
    rivals |= {"grouping": False, "refinement": False}
    rivals |= {"regions": True, "affinity_width": 8, "detections": 30}
    open_world = {"similarity_boost": 0.75, "part_objectness": 0.7, "refined_part_objectness": 0.3}
    recipe, settings = {
        "owsegnet": ("owsegnet", tiny_settings | open_world),
        "udos": ("udos-paper", tiny_rcnn_settings | {"detections": 30}),
        "tois": ("tois-paper", tiny_tois_settings | {"query_start": "dense", "cutout": "image"}),
        "maskrcnn": ("oln-paper", tiny_rcnn_settings | {"detections": 30}),
        "mask2former": ("mask2former-paper", tiny_tois_settings),
        "affinity": ("affinity", common),
        "ssn": ("ssn", {"image_size": 64, "superpixel": 16, "ssn_width": 4}),
        "rivals": ("udos-paper", tiny_rcnn_settings | rivals),
    }[request.param]
    return {"recipe": recipe, "settings": settings | STATEFUL, "steps": 2}


@pytest.fixture(scope="session")
def shapes(once):
    return once("shapes", write_shapes)


@pytest.fixture(scope="session")
def tiny_run(once, shapes, tiny_settings):
    options = {"val": shapes, "steps": 200, "settings": tiny_settings, "device": "cpu"}
    return once("run", lambda folder: owseg.train(shapes, folder, **options))


@pytest.fixture(scope="session")
def tiny_model(tiny_run):
    return owseg.load(tiny_run.model, device="cpu", precision="float32")
