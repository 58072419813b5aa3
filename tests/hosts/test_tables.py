"""lowbit.torch in the place of FBGEMM's and PyTorch's quantized tables."""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import (
    BoundsCheckMode,
    EmbeddingLocation,
    PoolingMode,
)
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen,
)
from torch.ao import quantization

import lowbit
import manual
from lowbit.torch import TableBatchedEmbeddingBags, quantize_

pytestmark = pytest.mark.filterwarnings(
    "ignore:To copy construct from a tensor", "ignore:.*(is|are) deprecated"
)
OFFSETS = torch.tensor([0, 2, 2, 5, 9, 10, 50], dtype=torch.int32)
INDICES = torch.randint(20, (50,), generator=torch.Generator().manual_seed(0), dtype=torch.int32)


def fbgemms(kinds=(("int8", 64), ("int2", 40), ("int4", 128)), **options):
    specs = [("", 20, cols, SparseType(kind), EmbeddingLocation.HOST) for kind, cols in kinds]
    module = IntNBitTableBatchedEmbeddingBagsCodegen(
        specs, device="cpu", **{"output_dtype": SparseType.FP32, **options}
    )
    module.initialize_weights()
    planes = module.split_embedding_weights(split_scale_shifts=False)
    for (kind, cols), (plane, _) in zip(kinds, planes, strict=True):
        if kind.startswith("int"):
            format = f"fbgemm:bits={kind[3]},params=front,align={module.row_alignment}"
            lowbit.quantize(torch.randn(20, cols), out=lowbit.wrap(format, (20, cols), plane))
    return module


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pooling_mode": PoolingMode.MEAN, "output_dtype": SparseType.FP16},
        {"row_alignment": 16, "output_dtype": SparseType.BF16},
        {"kinds": [("int4", 32), ("int8", 8)], "feature_table_map": [0, 0, 1]},
        {"kinds": [("int4", 32)] * 3, "pooling_mode": PoolingMode.NONE},
        {"index_remapping": [torch.arange(-1, 19, dtype=torch.int32).flip(0)] * 3},
    ],
    ids=lambda options: ",".join(options),
)
def test_it_gives_what_fbgemms_module_gives(options):
    theirs = fbgemms(**options)
    ours = TableBatchedEmbeddingBags.from_fbgemm(theirs)
    weights = torch.rand(50) if "pooling_mode" not in options else None
    expected = theirs(INDICES, OFFSETS, weights)
    tolerance = {
        "rtol": 0,
        "atol": 20 * torch.finfo(expected.dtype).eps * expected.abs().max().item(),
    }
    for same in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        torch.testing.assert_close(same(INDICES, OFFSETS, weights), expected, **tolerance)


def test_a_sequence_stays_in_int4():
    options = {"pooling_mode": PoolingMode.NONE, "output_dtype": SparseType.INT4}
    theirs = fbgemms([("int4", 32)] * 3, **options)
    found = TableBatchedEmbeddingBags.from_fbgemm(theirs)(INDICES, OFFSETS)
    expected = torch.empty(0, dtype=torch.uint8).set_(theirs(INDICES, OFFSETS).untyped_storage())
    assert found.shape == (50, 4 + 16)
    assert torch.equal(found.flatten(), expected[: found.numel()])


def test_it_reads_the_weights_where_they_are_and_loads_others():
    theirs = fbgemms()
    ours, other = map(TableBatchedEmbeddingBags.from_fbgemm, (theirs, fbgemms()))
    assert not torch.equal(other(INDICES, OFFSETS), ours(INDICES, OFFSETS))
    other.load_state_dict(ours.state_dict())
    assert torch.equal(other(INDICES, OFFSETS), ours(INDICES, OFFSETS))
    theirs.weights_host.zero_()
    assert not ours(INDICES, OFFSETS).any()


def test_a_bad_index_is_refused_or_left_out_as_the_module_asked():
    bad = INDICES.clone()
    bad[9] = 20
    with pytest.raises(lowbit.Error, match=r"indices\[9\] is 20, but feature 2's table has 20"):
        TableBatchedEmbeddingBags.from_fbgemm(fbgemms(bounds_check_mode=BoundsCheckMode.FATAL))(
            bad, OFFSETS
        )
    assert not TableBatchedEmbeddingBags.from_fbgemm(fbgemms())(bad, OFFSETS)[0, -128:].any()


def test_quantize_takes_over_modules_in_plain_lists_and_names_what_it_leaves():
    model = torch.nn.Sequential(fbgemms(), fbgemms([("fp16", 8)]), torch.nn.Linear(32, 32))
    model.listed = [model[0]]
    with pytest.warns(UserWarning, match="1 stays FBGEMM's, since it has tables of floats"):
        quantize_(model)
    assert isinstance(model[0], TableBatchedEmbeddingBags) and model.listed[0] is model[0]
    assert type(model[2]) is torch.nn.Linear


@pytest.mark.parametrize(
    "qconfig", ["float_qparams_weight_only_qconfig", "float_qparams_weight_only_qconfig_4bit"]
)
def test_quantize_takes_over_pytorchs_quantized_tables(qconfig):
    model = torch.nn.ModuleList(
        [
            torch.nn.EmbeddingBag(20, 48, mode="sum", include_last_offset=True),
            torch.nn.Embedding(20, 48),
        ]
    )
    model[1].weight.data.copy_(model[0].weight)
    model.qconfig = getattr(quantization, qconfig)
    model = quantization.convert(quantization.prepare(model))
    weights = torch.rand(50)

    given = {"indices": INDICES, "offsets": OFFSETS, "per_sample_weights": weights}
    bags = model[0](**given)
    # Bags of one row, since PyTorch's own lookup reads 4-bit rows as if they had 8.
    rows = model[0](INDICES, torch.arange(len(INDICES) + 1))
    quantize_(model, "int8")
    assert isinstance(model[0], lowbit.torch.EmbeddingBag)
    assert model[1].weight.format.startswith("fbgemm")
    torch.testing.assert_close(model[0](**given), bags, rtol=0, atol=2e-5)
    torch.testing.assert_close(model[1](INDICES), rows, rtol=0, atol=2e-5)


def test_a_torchrec_model_predicts_the_same():
    sys.path.append(str(Path(__file__).parents[2] / "bench"))
    from recommender import batch_for, quantized_dlrm

    model = quantized_dlrm(tables=3, rows=100)
    batch = batch_for(tables=3, rows=100, size=8)
    with torch.no_grad():
        expected = model(*batch)
        quantize_(model)
        found = model(*batch)
    assert all(
        isinstance(m, TableBatchedEmbeddingBags)
        for m in model.sparse_arch.embedding_bag_collection._emb_modules
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def test_the_manuals_example_runs():
    exec(manual.example("tables.md", "py"), {})
