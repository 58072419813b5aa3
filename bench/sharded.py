"""The bytes that a sharded table sends, against f16 rows. Run it under torchrun."""

from __future__ import annotations

import numpy as np
import torch.distributed as dist
from tabulate import tabulate

import lowbit
from lowbit.torch import ShardedTable

ROWS, COLS, LOOKUPS = 100_000, 128, 8192  # for each rank


def main() -> None:
    dist.init_process_group("gloo")
    random = np.random.default_rng(dist.get_rank())
    values = random.standard_normal((ROWS, COLS), np.float32)
    indices = random.integers(0, ROWS * dist.get_world_size(), LOOKUPS)
    rows = []
    for format in ("int4", "fbgemm:bits=4", "int4:group=32", "int8"):
        shard = lowbit.quantize(values, format)
        table = ShardedTable(shard)
        table.embedding(indices)
        sent, asking = table.row_bytes_sent, table.index_bytes_sent
        as_f16 = sent // (shard.nbytes // ROWS) * 2 * COLS
        rows.append([format, sent, as_f16, as_f16 / sent, (as_f16 + asking) / (sent + asking)])
    if dist.get_rank() == 0:
        headers = (
            "format",
            "row bytes sent",
            "as f16",
            "times fewer",
            "the same, counting indices",
        )
        print("\nSharded tables\n")
        print(tabulate(rows, headers, "github", floatfmt=".2f"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
