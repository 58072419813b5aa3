"""lowbit against FBGEMM's table-batched inference operator, reading that operator's own buffer."""

import numpy as np
import pytest
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen,
)

import lowbit

pytestmark = [
    pytest.mark.filterwarnings("ignore:To copy construct from a tensor"),
    pytest.mark.parametrize("seed", range(25)),
]


class Model:
    """Random tables, features that may share them, and a batch of skewed bags."""

    def __init__(self, seed, mode, output="fp32", bits=(2, 4, 8), pruned=False):
        self.random = random = np.random.default_rng(seed)
        count = int(random.integers(1, 6))
        widths = random.choice([8, 16, 24, 64, 72, 128, 256, 520], 1 if mode == "none" else count)
        kinds = [
            (int(random.choice(bits)), int(random.integers(1, 200)), int(widths[t % len(widths)]))
            for t in range(count)
        ]
        # FBGEMM infers row counts from the order of the tables, so sharers must be neighbours.
        owners = sorted([*range(count), *random.integers(0, count, 0 if pruned else 2).tolist()])
        align = 1 if output != "fp32" else int(random.choice([1, 16]))
        self.remap = None
        if pruned:
            self.remap = [random.integers(-1, rows, 300, np.int32) for _, rows, _ in kinds]
        self.theirs = IntNBitTableBatchedEmbeddingBagsCodegen(
            [("", r, c, SparseType(f"int{b}"), EmbeddingLocation.HOST) for b, r, c in kinds],
            feature_table_map=owners,
            index_remapping=self.remap and [torch.from_numpy(remap) for remap in self.remap],
            pooling_mode=PoolingMode[mode.upper()],
            device="cpu",
            output_dtype=SparseType(output),
            row_alignment=align,
        )
        self.theirs.initialize_weights()
        tables = []
        planes = self.theirs.split_embedding_weights(split_scale_shifts=False)
        for (b, rows, cols), (plane, _) in zip(kinds, planes, strict=True):
            tables.append(
                lowbit.wrap(f"fbgemm:bits={b},params=front,align={align}", (rows, cols), plane)
            )
            x = random.standard_normal((rows, cols)) * random.lognormal(0, 1, (rows, 1))
            lowbit.quantize(x, out=tables[-1])
        self.tables = [tables[owner] for owner in owners]

        batch = int(random.integers(1, 20))
        sizes = random.zipf(1.5, (len(owners), batch)).clip(max=200) - 1
        self.offsets = np.cumsum([0, *sizes.flat], dtype=np.int32)
        # A pruned index ends FBGEMM's packed copy early, so those tests have none.
        lowest = -1 if output == "fp32" and not pruned else 0
        self.indices = np.concatenate(
            [
                random.integers(lowest, 300 if pruned else table.shape[0], size, np.int32)
                for table, size in zip(self.tables, sizes.sum(axis=1), strict=True)
            ]
        )

    def expected(self, weights=None):
        arrays = (self.indices, self.offsets, weights)
        return self.theirs(*(None if a is None else torch.tensor(a) for a in arrays))


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_pooled(seed, mode, weighted, pruned):
    model = Model(seed, mode, pruned=pruned)
    weights = model.random.standard_normal(len(model.indices), np.float32) if weighted else None
    found = lowbit.embedding_bag(
        model.tables, model.indices, model.offsets, mode, weights, remap=model.remap
    )
    expected = model.expected(weights).numpy()
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-6 * np.abs(expected).max())


def test_sequence(seed):
    model = Model(seed, "none")
    found = lowbit.embedding_bag(model.tables, model.indices, model.offsets, "none")
    np.testing.assert_array_equal(found, model.expected().numpy())


def test_int4_rows_stay_packed(seed):
    model = Model(seed, "none", output="int4", bits=[4])
    found = lowbit.embedding_bag(model.tables, model.indices, model.offsets, "none", packed=True)
    expected = torch.empty(0, dtype=torch.uint8).set_(model.expected().untyped_storage())
    np.testing.assert_array_equal(found.data.ravel(), expected.numpy()[: found.nbytes])
