"""Make version-1.tar.xz: tiny folders as owseg stored them in format version 1.

It runs on commit 8c97819 only. The archive stands for what users have on disk, so it is never
made again with later code.

    git worktree add ../owseg-8c97819 8c97819
    PYTHONPATH=../owseg-8c97819/src:tests python tests/stored/make_version_1.py EMPTY_FOLDER

All paths in the archive are relative to its root. `expected.json` holds the digest of each model,
and the masks and scores that it gave for one photo.
"""

import os
import signal
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch
from owseg.inference.model import Model
from PIL import Image, ImageOps
from safetensors.torch import save_file
from torchvision.models import resnet18
from transformers import Dinov2Config, Dinov2Model, Sam2Config, Sam2Model, SwinConfig, SwinModel

import owseg
from builders import write_json, write_shapes
from owseg.nn.box_heads import RoiBoxHead
from owseg.training.run_folder import RunFolder

ARCHIVE = Path(__file__).resolve().with_name("version-1.tar.xz")
DATA, PHOTO = "data/train.json", "data/train/0.png"
SAM, DINO, RESNET, SWIN = (f"encoders/{name}" for name in ("sam", "dino", "resnet", "swin"))
LIVE_CHANNELS = 12

COMMON = {"image_size": 128, "batch_size": 1, "learning_rate": 0.005, "warm_up_steps": 5}
COMMON |= {"optimizer": "adamw", "largest_gradient": 5, "cache_gb": 1, "workers": 0}
UDOS = COMMON | {"encoders": [SAM, DINO], "width": 8, "pretrained_rate": 1, "parts": "none"}
RCNN = COMMON | {"encoders": [RESNET], "trained_stages": 0, "parts": "none", "finest_stride": 8}
RCNN |= {"width": 8, "box_width": 16, "iou_width": 8, "mask_width": 8, "mask_layers": 2}
RCNN |= {"anchor_sizes": [32, 48, 64, 128], "train_proposals": 50, "test_proposals": 50}
RCNN |= {"roi_samples": 16, "masks_per_image": 4, "detections": 20, "affinity_width": 8}
TOIS = COMMON | {"width": 16, "mask_width": 8, "pixel_hidden": 16, "decoder_hidden": 16}
TOIS |= {"heads": 2, "pixel_layers": 1, "queries": 8, "foreground_width": 5, "teacher": False}
TOIS |= {"crop": 0, "cutout": "none"}
SSN = {"image_size": 64, "superpixel": 16, "ssn_width": 4}

MODELS = {
    "udos-sam": ("udos", 80, UDOS),
    "udos-roi": ("udos", 60, UDOS | {"mask_head": "roi"}),
    "rcnn-udos": ("udos-paper", 60, RCNN),
    "rcnn-oln": ("oln-paper", 60, RCNN),
    "rcnn-regions": ("udos-regions", 60, RCNN),
    "tois-learned": ("tois-paper", 60, TOIS | {"encoders": [RESNET], "trained_stages": 0}),
    "tois-dense": ("tois", 60, TOIS | {"encoders": [SAM]}),
    "affinity": ("affinity", 40, COMMON | {"encoders": [RESNET], "width": 8}),
    "ssn": ("ssn", 10, SSN),
    "trained-resnet": ("maskrcnn-paper", 30, RCNN | {"trained_stages": 2, "pretrained_rate": 0.1}),
    "trained-swin": ("tois-paper", 60, TOIS | {"encoders": [SWIN], "trained_stages": 4}),
}

STATEFUL = {"ema": 0.9, "teacher": True, "teacher_after": 0, "teacher_decay": 0.5, "parts": "grid"}
STATEFUL |= {"flip": False, "batch_size": 2, "learning_rate": 0.0005, "workers": 0}
RUNS = {
    "udos": {"init": "models/udos-roi", "settings": STATEFUL},
    "tois": {
        "init": "models/trained-swin",
        "unlabelled": "data/unlabelled",
        "settings": STATEFUL | {"unlabelled_after": 0},
    },
    # Its parts come from a model that the run trains first, and are stored by that model's digest.
    "rcnn": {
        "recipe": "udos-paper",
        "settings": RCNN | STATEFUL | {"parts": "ssn", "optimizer": "sgd"},
    },
}


def randomised(network, spread):
    """Draw weights from few values, so that they compress well."""
    for name, weight in network.named_parameters():
        is_gain = "norm" in name and name.endswith("weight")
        weight.data = (torch.randn_like(weight) * spread * 32).round() / 32 + is_gain
    return network


def write_sam():
    backbone = {"model_type": "sam2_hiera_det_model", "hidden_size": 4}
    backbone |= {"embed_dim_per_stage": [4, 8, 16, 32], "blocks_per_stage": [1, 1, 2, 1]}
    backbone |= {"num_attention_heads_per_stage": [1, 1, 2, 2], "global_attention_blocks": [3]}
    vision = {"backbone_config": backbone, "backbone_channel_list": [32, 16, 8, 4]}
    vision |= {"backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]], "fpn_hidden_size": 32}
    decoder = {"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 2, "iou_head_hidden_dim": 8}
    config = Sam2Config(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config=decoder,
    )
    sam = randomised(Sam2Model(config), 0.15)
    sam.prompt_encoder.shared_embedding.load_state_dict(sam.shared_image_embedding.state_dict())
    sam.save_pretrained(SAM)


def write_resnet():
    """Write a ResNet-18 in which all but a few channels are zero.

    They get no gradient and stay zero, so even its trained stages compress to almost nothing.
    """
    weights = {}
    for name, value in resnet18().state_dict().items():
        live = tuple(slice(LIVE_CHANNELS) for _ in value.shape[:2])
        weights[name] = torch.full_like(value, name.endswith("running_var"))
        if value.ndim == 4:
            weights[name][live].normal_(std=value[live][0].numel() ** -0.5)
        elif value.ndim == 1:
            is_scale = name.endswith(("weight", "running_var"))
            weights[name][live].normal_(mean=float(is_scale), std=0.1)
    write_json(Path(RESNET, "config.json"), {"architecture": "resnet18"})
    save_file(weights, Path(RESNET, "model.safetensors"))


def write_inputs():
    torch.manual_seed(0)
    write_sam()
    write_resnet()
    dino = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    randomised(Dinov2Model(dino), 0.1).save_pretrained(DINO)
    swin = SwinConfig(embed_dim=4, depths=[2, 2, 2, 2], num_heads=[1, 1, 2, 2], window_size=7)
    randomised(SwinModel(swin), 0.2).save_pretrained(SWIN)
    write_shapes(Path("data"))
    Path("data/unlabelled").mkdir()
    ImageOps.flip(Image.open(PHOTO)).save("data/unlabelled/0.png")
    for photo in Path("data/train").iterdir():  # The archive keeps whole seconds exactly.
        os.utime(photo, (1_700_000_000, 1_700_000_000))


@torch.no_grad()
def sparse_box_head(head, width, build=RoiBoxHead.__init__):
    """No setting makes this head small, so most of its units start at zero, like the ResNet's."""
    build(head, width)
    head.layers[0].weight[:, : -width - 2].unflatten(1, (head.BINS**2, -1))[:, :, 2:] = 0
    for layer, live in ((head.narrow, 2), (head.layers[3], 24)):
        layer.weight[live:] = layer.bias[live:] = 0


def write_models():
    for name, (recipe, steps, settings) in MODELS.items():
        with patch.object(RoiBoxHead, "__init__", sparse_box_head):
            run = owseg.train(
                DATA, f"scratch/{name}", recipe=recipe, steps=steps, settings=settings
            )
        Path("models").mkdir(exist_ok=True)
        run.model.rename(f"models/{name}")
    for name in ("udos-sam", "tois-dense"):
        owseg.export(f"exports/{name}", model=f"models/{name}")


def write_stopped_runs():
    """Press Ctrl-C in step 2 of 4."""
    add_metrics = RunFolder.add_metrics

    def interrupting(run, step, losses):
        add_metrics(run, step, losses)
        if step == 2 and run.path.name in RUNS:
            signal.raise_signal(signal.SIGINT)

    for name, options in RUNS.items():
        with patch.object(RunFolder, "add_metrics", interrupting), suppress(KeyboardInterrupt):
            owseg.train(DATA, f"runs/{name}", steps=4, **options)
        inputs = Path("runs", name, "inputs.json")
        inputs.write_text(inputs.read_text().replace(f"{Path.cwd()}/", ""))


def write_unfinished_prediction():
    """Press Ctrl-C on photo 3 of 4."""
    model = owseg.load("models/udos-sam", precision="float32")
    found = [model.predict(f"data/train/{i}.png", 5) for i in range(2)]
    interrupted = patch.object(Model, "predict", side_effect=[*found, KeyboardInterrupt])
    with interrupted, suppress(KeyboardInterrupt):
        owseg.predict("data/train", "predicted", model=model, proposals=5, formats="yolo")


def write_expected():
    expected = {}
    for record in sorted(Path().glob("[mer]*/**/model.json")):
        model = owseg.load(record.parent, precision="float32")
        found = model.predict(PHOTO, proposals=8)
        expected[record.parent.as_posix()] = {
            "digest": model.digest,
            "scores": found.scores.tolist(),
            "counts": [counts.decode() for counts in found.masks.counts],
        }
    write_json(Path("expected.json"), expected)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(folder):
    os.chdir(folder)
    write_inputs()
    write_models()
    write_stopped_runs()
    owseg.parts(DATA, "parts", source="mcg", workers=1)
    write_unfinished_prediction()
    write_expected()
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(set(Path().iterdir()) - {Path("scratch")}):
            archive.add(path, filter=without_owner)


if __name__ == "__main__":
    main(sys.argv[1])
