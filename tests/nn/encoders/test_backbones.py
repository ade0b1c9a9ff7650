"""timm's backbones, cut into stages, against torchvision's and transformers' own."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from torchvision.models import resnet18
from transformers import SwinConfig, SwinForImageClassification, SwinModel

from owseg import UsageError
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.encoders.staged import StagedEncoder


def all_maps(folder, trained_stages, pixels):
    encoder = StagedEncoder(*Pretrained.named(str(folder)), 128, trained_stages)
    maps = encoder.last_stages().eval()(encoder.requires_grad_(False).eval()(pixels))
    for name, info in encoder.taps.items():
        assert maps[name].shape[1:3] == (info.channels, pixels.shape[2] // info.stride)
    return [maps[name] for name in encoder.taps]


@pytest.mark.parametrize("trained_stages", [0, 3, 4])
def test_a_resnet_cut_anywhere_equals_torchvisions(random_resnet, trained_stages):
    theirs = resnet18().eval()
    theirs.load_state_dict(load_file(f"{random_resnet}/model.safetensors"))
    pixels = torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    maps = all_maps(random_resnet, trained_stages, pixels)
    expected = torch.nn.Sequential(*list(theirs.children())[:-2])(pixels)
    torch.testing.assert_close(maps[-1], expected, atol=1e-3, rtol=1e-4)
    assert [each.requires_grad for each in maps] == [i >= 4 - trained_stages for i in range(4)]


def test_batch_norm_stays_frozen_in_the_stages_that_train(random_resnet):
    stages = FrozenEncoder([random_resnet], 64, trained_stages=1).trained()
    assert all(weight.ndim == 4 for weight in stages.parameters())
    maps = {"resnet.stage16": torch.ones(2, 256, 4, 4)}
    trained, evaluated = (stages.train(mode)(maps)["resnet.stage32"] for mode in (True, False))
    assert torch.equal(trained, evaluated)


@pytest.mark.parametrize(
    ("architecture", "trained_stages", "size"),
    [
        (SwinModel, 0, (192, 192)),
        (SwinModel, 2, (128, 160)),
        (SwinModel, 4, (96, 96)),
        (SwinForImageClassification, 1, (224, 128)),
    ],
)
@torch.no_grad()
def test_a_swin_equals_transformers_where_windows_do_not_tile_the_image(
    tmp_path, architecture, trained_stages, size
):
    torch.manual_seed(0)
    config = SwinConfig(embed_dim=4, depths=[2, 2, 2, 2], num_heads=[1, 1, 2, 2], window_size=3)
    model = architecture(config).eval()
    for weight in model.parameters():
        weight.copy_(0.3 * torch.randn_like(weight))
    model.save_pretrained(tmp_path)
    theirs, pixels = getattr(model, "swin", model), torch.randn(2, 3, *size)
    last = all_maps(tmp_path, trained_stages, pixels)[-1]
    expected = theirs(pixels).last_hidden_state
    torch.testing.assert_close(theirs.layernorm(last.flatten(2).mT), expected, atol=1e-4, rtol=0)


def test_only_a_resnet_or_swin_has_stages_that_train(tiny_dino):
    with pytest.raises(UsageError, match="a ResNet, a Swin"):
        FrozenEncoder([tiny_dino], 96, trained_stages=1)


def test_a_model_without_such_a_backbone_does_not_import_timm(tiny_sam, tiny_dino):
    script = (
        "import sys, owseg.methods.registry, owseg.inference.torch_runner\n"
        "owseg.nn.encoders.frozen.FrozenEncoder(sys.argv[1:], 128)\n"
        "assert 'timm' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tiny_sam, tiny_dino], check=True)
