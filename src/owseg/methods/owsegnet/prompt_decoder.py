"""SAM's decoder as it was published, which turns clicks and boxes into masks of the whole image."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from owseg.core.errors import UsageError
from owseg.core.outputs import GridOutputs
from owseg.methods.owsegnet.decoder import (
    Packing,
    SamDecoder,
    cell_bias,
    prompt_weights,
    skip_features,
    with_output_tokens,
)
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.precision import in_float32
from owseg.nn.pyramid import cell_middles, fold_cells


class PromptDecoder(nn.Module):
    """Reads its weights from an encoder's SAM checkpoint, so no training of ours changes them."""

    def __init__(self, encoder: FrozenEncoder) -> None:
        super().__init__()
        if (checkpoint := encoder.sam_checkpoint) is None:
            raise UsageError(
                "Clicks and boxes need SAM 2 among a model's encoders, and this one has none. "
                "Use the default model, or one fine-tuned from it."
            )
        self.sam = SamDecoder(checkpoint, multimask=True)
        self.prompt = nn.ParameterDict(prompt_weights(checkpoint))
        self.requires_grad_(False).eval()

    def forward(
        self, features: Features, points: NDArray[np.float64], labels: NDArray[np.int64]
    ) -> GridOutputs[NDArray[np.float32]]:
        """Decode N prompts of P points each, on the features of a single image.

        Args:
            points: (N, P, 2) xy, in units of the input's long side.
            labels: (N, P) 0 for a click off the object, 1 for one on it, and 2 and 3 for the top
                left and bottom right corners of a box.

        Returns:
            (N, 4, h, w) logits at a stride of 4, and their (N, 4) estimated IoUs. The first of the
            four is SAM's single-mask output, and the others are its three for an ambiguous prompt.
        """
        device = self.sam.frequencies.device
        logits, iou = self.outputs(
            features,
            torch.from_numpy(points).float().to(device),
            torch.from_numpy(labels).to(device),
        )
        return GridOutputs(logits.cpu().numpy(), iou.cpu().numpy())

    def outputs(self, features: Features, points: Tensor, labels: Tensor) -> GridOutputs[Tensor]:
        """Do the part of `forward` that is all tensors, and can be exported."""
        count, (rows, columns) = len(points), features["sam.embedding"].shape[2:]
        weights = dict(self.prompt)
        own = self.sam.positional_encoding(points) + weights["label_tokens"][labels]
        maps = [each.expand(count, -1, -1) for each in self._maps(features, cell_bias(weights))]
        # The whole image is the one chunk of each prompt.
        owners = torch.arange(count, device=points.device)
        packing = Packing(owners, torch.zeros_like(maps[0][..., 0], dtype=torch.bool))
        tokens, fine = self.sam.mix(with_output_tokens(weights, own), maps, packing)
        heads = enumerate(self.sam.output_hypernetworks_mlps)
        embeddings = torch.stack([head(tokens[:, 2 + i]) for i, head in heads], dim=1)
        iou = self.sam.iou_prediction_head(tokens[:, 1]).float().sigmoid()
        with in_float32(fine):
            logits = embeddings.float() @ fine.float().transpose(1, 2)
        # Each upscaling split a cell into 2 x 2, and those axes now join the rows and columns.
        grids = logits.view(count, -1, rows, columns, 2, 2, 2, 2).permute(0, 1, 2, 4, 6, 3, 5, 7)
        return GridOutputs(grids.reshape(count, -1, 4 * rows, 4 * columns), iou)

    def _maps(self, features: Features, bias: Tensor) -> list[Tensor]:
        """Return what `SamDecoder` reads of each of the image's M cells, as (1, M, C) tensors."""
        embedding = fold_cells(features["sam.embedding"], 1)
        grid = (embedding.shape[1], embedding.shape[2])
        centres = cell_middles(grid, embedding.device).view(1, *grid, 2) / max(grid)
        maps = [
            embedding + bias,
            self.sam.positional_encoding(centres),
            *skip_features(features),
        ]
        # Under mixed precision the cells stay in bfloat16, which halves the memory traffic.
        return [each.flatten(1, 2).to(embedding.dtype) for each in maps]
