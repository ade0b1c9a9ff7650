"""Time our Hiera against transformers', with the weights of SAM 2.1 tiny.

    python benchmarks/encoder.py [--rounds N] [--precisions P...]

The two take turns on one CPU thread, at the default model's input size for a 4:3 photo. Figures
are the least CPU time of any round, so a busy machine changes them little.
"""

import argparse
import time

import torch
from transformers import Sam2Model

from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.precision import reduced_precision

SAM = "facebook/sam2.1-hiera-tiny"
SIZE = (576, 768)


@torch.inference_mode()
def cpu_seconds(trunk: torch.nn.Module, pixels: torch.Tensor, bfloat16: bool) -> float:
    start = time.process_time()
    with reduced_precision(pixels.device, bfloat16):
        trunk(pixels)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--precisions", nargs="+", default=["float32", "bfloat16"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    pixels = torch.randn(1, *SIZE, 3).permute(0, 3, 1, 2)
    for precision in options.precisions:
        encoder, bfloat16 = FrozenEncoder([SAM], max(SIZE)), precision == "bfloat16"
        trunks = [encoder.members[0].trunk]
        sam = Sam2Model.from_pretrained(encoder.checkpoints[0].folder)
        trunks.append(sam.vision_encoder.backbone)
        if bfloat16:
            encoder.members.append(trunks[1])  # So that its weights are rounded once, too.
            encoder.round_weights()
        rounds = [
            [cpu_seconds(trunk, pixels, bfloat16) for trunk in trunks]
            for _ in range(options.rounds)
        ]
        ours, theirs = map(min, zip(*rounds, strict=True))
        print(f"{precision}: ours {ours:.2f} s, transformers' {theirs:.2f} s, {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
