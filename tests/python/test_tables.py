"""Bags, many tables, packed rows and updates, with the inputs that break other libraries."""

import numpy as np
import pytest

import lowbit
from helpers import FORMATS, assert_same_bits, assert_same_planes, normal

pytestmark = pytest.mark.usefixtures("isa")

ROWWISE = [format for format in FORMATS if "axis=0" not in format]


def constant_rows(*values):
    return lowbit.quantize(np.repeat(np.float32(values)[:, None], 64, axis=1), "fbgemm")


def pooled(q, indices, offsets, **options):
    """Each bag's one value, for a table of constant rows."""
    result = lowbit.embedding_bag(q, indices, offsets, **options)
    assert (result == result[:, :1]).all()
    return result[:, 0].tolist()


def test_modes():
    q, indices, offsets = constant_rows(1, 3, -5), [0, 1, 2, -1, 2], [0, 2, 2, 4, 5]
    assert pooled(q, indices, offsets) == [4, 0, -5, -5]
    assert pooled(q, indices, offsets, mode="mean") == [2, 0, -2.5, -5]
    assert pooled(q, indices, offsets, mode="max") == [3, 0, 0, -5]
    assert pooled(q, indices, offsets, mode="none") == [1, 3, -5, 0, -5]
    assert pooled(q, indices, offsets, weights=[2, 1, 3, np.nan, 0.5]) == [5, 0, -15, -2.5]
    assert pooled(q, indices, offsets[:-1], include_last_offset=False) == [4, 0, -5, -5]
    assert pooled(q, [], [0]) == []


def test_padding_is_left_out_of_the_count_and_pruning_is_not():
    q = constant_rows(6, 100, 12)
    assert pooled(q, [0, 1, 1], [0, 2, 3], mode="mean", padding_idx=1) == [6, 0]
    assert pooled(q, [0, 2], [0, 2], mode="mean", padding_idx=-1) == [6]
    assert pooled(q, [0, 1, 3], [0, 3], mode="mean", remap=[2, -1, 1, 0]) == [6]


@pytest.mark.parametrize(
    ("indices", "remap", "cause"),
    [
        ([0, 4], None, r"indices\[1\] is 4, but table has 4 rows"),
        ([0, -2], None, r"indices\[1\] is -2"),
        ([0, 2], [0, 1], "remap has 2 entries"),
        ([0, 1], [0, -2], r"remap\[1\] is -2"),
        ([0, 1], [0, 10**8], r"remap\[1\] is 100000000"),
    ],
)
def test_a_bad_index_fails_or_is_skipped_and_counted(indices, remap, cause):
    q, given, skipped = constant_rows(5, 6, 7, 8), np.int64(indices), np.zeros(1, np.int64)
    with pytest.raises(lowbit.Error, match=cause) as refusal:
        lowbit.embedding_bag(q, given, [0, 2], remap=remap)
    assert (refusal.value.status, refusal.value.position) == ("LOWBIT_OUT_OF_RANGE", 1)
    for mode, expected in (("mean", [5]), ("none", [5, 0])):
        options = {"mode": mode, "remap": remap, "bad_indices": "skip", "skipped": skipped}
        assert pooled(q, given, [0, 2], **options) == expected
        assert (skipped, given.tolist()) == (1, indices)


def test_every_thread_adds_to_the_count(configure):
    configure(4)
    q, skipped = constant_rows(1), np.zeros((), np.int64)
    indices = np.arange(30000) % 3
    rows = lowbit.embedding(q, indices, bad_indices="skip", skipped=skipped)
    assert (skipped, rows.sum()) == (20000, 10000 * 64)


@pytest.mark.parametrize("format", ROWWISE)
def test_packed_rows_travel_as_bytes_then_decode_or_pool(format):
    q, indices = lowbit.quantize(normal(9, 96), format), [8, -1, 2, 2]
    sent = lowbit.embedding(q, indices, packed=True)
    np.testing.assert_array_equal(sent.data[0], q.data[8])
    planes = (None if p is None else p.tobytes() for p in (sent.data, sent.scales, sent.zeros))
    received = lowbit.wrap(sent.format, sent.shape, *planes)
    for dtype in ("float32", "float16", "bfloat16"):
        assert_same_bits(lowbit.dequantize(received, dtype), lowbit.embedding(q, indices, dtype))
    found = lowbit.embedding_bag(received, np.arange(4), [0, 3, 4], "mean")
    np.testing.assert_allclose(
        found, lowbit.embedding_bag(q, indices, [0, 3, 4], "mean"), atol=1e-6
    )


def test_a_packed_sequence_from_many_tables_puts_scale_and_bias_in_front():
    x, front = normal(6, 24), "fbgemm:bits=4,params=front"
    tables = [lowbit.quantize(x[:3], "fbgemm"), lowbit.quantize(x[3:], f"{front},align=32")]
    rows = lowbit.embedding_bag(tables, [2, 0, 1], [0, 2, 3], "none", packed=front)
    assert_same_planes(rows, lowbit.quantize(x[[2, 0, 4]], front))


def test_a_mapped_table_is_updated_in_place_unless_it_is_read_only(tmp_path):
    x, new = normal(9, 40), normal(2, 40, seed=1)
    lowbit.quantize(x, "fbgemm").data.tofile(tmp_path / "table")
    reader, writer = (
        lowbit.wrap("fbgemm", x.shape, np.memmap(tmp_path / "table", mode=mode))
        for mode in ("r", "r+")
    )
    with pytest.raises(lowbit.Error, match="read-only"):
        lowbit.quantize(new, out=reader, rows=[7, 1])
    lowbit.quantize(new, out=writer, rows=[7, 1])
    x[[7, 1]] = new
    assert_same_planes(reader, lowbit.quantize(x, "fbgemm"))


def columns():
    return lowbit.quantize(normal(4, 64), "deepspeed:group=2,axis=0")


REFUSALS = {
    "weights is .1, 1., but must be .1, 2.": lambda q: pooled(q, [0, 0], [0, 2], weights=[1.0]),
    "mode is 'min'": lambda q: pooled(q, [0], [0, 1], mode="min"),
    "offsets has 0 entries": lambda q: pooled(q, [], []),
    "no offsets": lambda q: pooled(q, [0], [], include_last_offset=False),
    "one axis": lambda q: pooled(q, [[0]], [0, 1]),
    "padding_idx is 1": lambda q: pooled(q, [0], [0, 1], padding_idx=1),
    "each of 2 tables": lambda q: pooled([q, q], [], [0], remap=[[0]]),
    "must be a lowbit.Tensor": lambda q: pooled([], [], [0]),
    "skipped.dtype": lambda q: lowbit.embedding(q, [0], skipped=np.zeros(1, np.int32)),
    "packed_out is mx4": lambda q: lowbit.embedding(q, [0], packed="mx4"),
    "keep their format": lambda q: lowbit.embedding(q, [0], "float16", packed=True),
    "none stands alone": lambda q: lowbit.embedding(columns(), [0, 1], packed=True),
    "share their": lambda q: lowbit.quantize(normal(1, 64), out=columns(), rows=[0]),
    "but out is fbgemm": lambda q: lowbit.quantize(normal(1, 64), "mx4", out=q),
    "no out to update": lambda q: lowbit.quantize(normal(1, 64), "mx4", rows=[0]),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(cause):
    with pytest.raises(lowbit.Error, match=cause):
        REFUSALS[cause](constant_rows(1))
