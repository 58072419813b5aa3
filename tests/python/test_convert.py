"""Convert, the search for ranges, and what the newer formats add to the package."""

import pickle

import numpy as np
import pytest

import lowbit
from helpers import assert_same_bits, assert_same_planes, normal


def error_of(q, x):
    return np.linalg.norm(lowbit.dequantize(q).astype(np.float64) - x)


def test_torchao_and_int_convert_both_ways_to_the_same_bytes(isa):
    theirs = lowbit.quantize(normal(5, 96), "torchao:bits=3,group=32")
    ours = lowbit.convert(theirs, "int3:group=32,zeros=yes,scale=f32")
    assert_same_bits(lowbit.dequantize(ours), lowbit.dequantize(theirs))
    assert_same_planes(lowbit.convert(ours, theirs.format), theirs)


def test_the_three_mx4s_convert_in_a_ring_to_the_same_bytes(isa):
    first = q = lowbit.quantize(normal(5, 96), "mx4")
    for format in ("mxfp4", "gguf_mxfp4", "mxfp4:swizzled=yes", "mx4"):
        q = lowbit.convert(q, format)
        np.testing.assert_array_equal(lowbit.dequantize(q), lowbit.dequantize(first))
    assert_same_planes(q, first)


def test_fn_becomes_fnuz_with_its_values():
    fn = lowbit.wrap("fp8_e4m3", (1, 4), bytes([0x38, 0x80, 0x7E, 0xFF]), np.float32([1]))
    fnuz = lowbit.convert(fn, "fp8_e4m3fnuz")
    np.testing.assert_array_equal(lowbit.dequantize(fnuz), [[1, 0, 448, np.nan]])


def test_rounding_needs_the_callers_leave():
    q = lowbit.quantize(normal(4, 256), "int8:group=32")
    with pytest.raises(lowbit.Error, match=r"q4_k cannot hold .* exactly .* requantize") as refusal:
        lowbit.convert(q, "q4_k")
    assert (refusal.value.status, refusal.value.position) == ("LOWBIT_UNREPRESENTABLE", 0)
    for format, search in (("q4_k", None), ("int3", "mse")):
        expected = lowbit.quantize(lowbit.dequantize(q), format, search=search)
        assert_same_planes(lowbit.convert(q, format, requantize=True, search=search), expected)


def test_a_nan_block_is_not_converted_away():
    x = normal(3, 32)
    x[2, 7] = np.nan
    q = lowbit.quantize(x, "mxfp4")
    with pytest.raises(lowbit.Error, match="row 2"):
        lowbit.convert(q, "gguf_mxfp4", requantize=True)
    assert np.isnan(lowbit.dequantize(lowbit.convert(q, "q8_0"))[2]).all()


@pytest.mark.parametrize("format", ["mxfp4", "mxfp8_e4m3", "mxfp8_e5m2", "nvfp4"])
def test_a_nan_spoils_its_own_block_and_no_other(back_end, format):
    x = normal(2, 64)
    clean = lowbit.dequantize(lowbit.quantize(x, format))
    x[1, 3] = np.nan
    clean[1, : 16 if format == "nvfp4" else 32] = np.nan
    assert_same_bits(lowbit.dequantize(lowbit.quantize(x, format)), clean)


def test_the_search_beats_q4_0_by_three_per_cent(isa):
    x = np.random.default_rng(0).standard_t(6, (64, 512)).astype(np.float32)
    searched = lowbit.quantize(x, "int4:group=32", search="mse")
    q4_0 = lowbit.quantize(x, "q4_0")
    assert searched.nbytes == q4_0.nbytes
    assert error_of(searched, x) < 0.97 * error_of(q4_0, x)


@pytest.mark.parametrize(
    "format", ["int2", "int3:zeros=yes", "torchao", "fbgemm", "deepspeed:bits=4"]
)
def test_the_search_helps_every_kind_of_integer_format(format):
    x = normal(16, 512)
    plain = error_of(lowbit.quantize(x, format), x)
    assert error_of(lowbit.quantize(x, format, search="mse"), x) < 0.98 * plain


def test_the_tensor_scale_follows_an_nvfp4_tensor_everywhere():
    x = 0.02 * normal(32, 64)
    q = lowbit.quantize(x, "nvfp4", tensor_scale="auto")
    assert q.tensor_scale == np.abs(x).max() / np.float32(2688)
    assert error_of(q, x) < error_of(lowbit.quantize(x, "nvfp4"), x)
    values, packed = lowbit.dequantize(q), lowbit.prepack(q)
    for same in (
        packed,
        pickle.loads(pickle.dumps(q)),
        lowbit.convert(packed, "nvfp4:swizzled=yes"),
        lowbit.embedding(packed, np.arange(32), packed=True),
        lowbit.wrap("nvfp4", q.shape, q.data, q.scales, tensor_scale=q.tensor_scale),
    ):
        assert_same_bits(lowbit.dequantize(same), values)
    lowbit.quantize(x[:1] / 2, out=q, rows=[5])
    assert_same_bits(lowbit.dequantize(q)[6:], values[6:])
    with pytest.raises(lowbit.Error, match="packed_out has none"):
        lowbit.embedding(q, [0], packed=True, out=lowbit.quantize(x[:1], "nvfp4"))


@pytest.mark.parametrize(("group", "of_rows"), [("tensor", "row"), ("128x128", "128")])
def test_rows_that_share_a_scale_are_looked_up_with_their_own(group, of_rows):
    q = lowbit.quantize(normal(200, 130), f"fp8_e4m3:group={group}")
    rows = lowbit.embedding(q, [199, 0], packed=True)
    assert rows.format == f"fp8_e4m3:group={of_rows}"
    assert_same_bits(lowbit.dequantize(rows), lowbit.dequantize(q)[[199, 0]])
    with pytest.raises(lowbit.Error, match="share their parameters"):
        lowbit.quantize(normal(1, 130), out=q, rows=[0])


def test_executorchs_uint8_without_zeros_holds_one_sign(isa):
    x = np.abs(normal(2, 40)) * [[1], [-1]]
    assert error_of(lowbit.quantize(x, "executorch:signed=no"), x) < 0.01 * np.linalg.norm(x)
    with pytest.raises(lowbit.Error, match="both signs"):
        lowbit.quantize(normal(2, 40), "executorch:signed=no")


@pytest.mark.parametrize(
    ("format", "cols"), [("q4_0", 33), ("q6_k", 128), ("nvfp4", 24), ("executorch:bits=2", 6)]
)
def test_a_shape_of_broken_blocks_is_refused(format, cols):
    with pytest.raises(lowbit.Error, match=rf"cannot hold a \[1, {cols}\] tensor"):
        lowbit.quantize(normal(1, cols), format)
