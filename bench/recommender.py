"""TorchRec's DLRM, with its tables in FBGEMM's module and in lowbit's: predictions and latency."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torchrec
from timing import print_head, print_row, time_in_turns
from torchrec.inference.modules import quantize_embeddings
from torchrec.models.dlrm import DLRM

from lowbit.torch import quantize_

DENSE_FEATURES, COLS, BAG = 13, 64, 20


def quantized_dlrm(tables: int, rows: int) -> Any:
    torch.manual_seed(0)
    configs = [
        torchrec.EmbeddingBagConfig(rows, COLS, f"table{t}", feature_names=[f"feature{t}"])
        for t in range(tables)
    ]
    collection = torchrec.EmbeddingBagCollection(configs)
    for table in collection.parameters():
        torch.nn.init.normal_(table, std=0.1)
    model = DLRM(collection, DENSE_FEATURES, [128, COLS], [256, 128, 1]).eval()
    return quantize_embeddings(model, torch.quint4x2, inplace=True)


def batch_for(tables: int, rows: int, size: int) -> tuple[torch.Tensor, Any]:
    lengths = torch.randint(2 * BAG, (tables * size,), dtype=torch.int32)
    indices = torch.randint(rows, (int(lengths.sum()),), dtype=torch.int32)
    names = [f"feature{t}" for t in range(tables)]
    return torch.randn(size, DENSE_FEATURES), torchrec.KeyedJaggedTensor(
        names, indices, lengths=lengths
    )


@torch.no_grad()
def main(tables: int = 26, rows: int = 200_000) -> None:
    torch.set_num_threads(1)
    theirs = quantized_dlrm(tables, rows)
    ours = quantize_(quantized_dlrm(tables, rows))
    columns = (
        "batch",
        "lowbit p50",
        "p99",
        "FBGEMM p50",
        "p99",
        "speed at p50",
        "greatest difference",
    )
    print_head(f"DLRM, {tables} int4 tables of {rows} x {COLS}, bags of about {BAG}: ms", *columns)
    for size in (1, 32, 256):
        batches = [batch_for(tables, rows, size) for _ in range(61)]
        difference = max(float((ours(*own) - theirs(*own)).abs().max()) for own in batches)
        rivals = [lambda turn, m=model, b=batches: m(*b[turn % len(b)]) for model in (ours, theirs)]
        times = np.array(
            [np.quantile(taken, [0.5, 0.99]) * 1e3 for taken in time_in_turns(rivals, 3)]
        )
        print_row(
            [
                size,
                *(f"{t:.2f}" for t in times.flat),
                f"{times[1, 0] / times[0, 0]:.2f}x",
                f"{difference:.0e}",
            ]
        )


if __name__ == "__main__":
    main()
