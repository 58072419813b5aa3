"""The Python surface: what goes in, what comes out, and what is refused."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import ml_dtypes
import numpy as np
import pytest

import lowbit
from helpers import FORMATS, assert_product, assert_same_bits, assert_same_planes, normal
from lowbit import _dlpack


@pytest.fixture
def q():
    return lowbit.quantize(normal(8, 64), "int4:group=32,zeros=yes")


def test_a_tensor_shows_its_planes(q):
    assert (q.shape, q.format) == ((8, 64), "int4:group=32,zeros=yes,scale=f16")
    assert (q.data.shape, q.scales.dtype, q.zeros.dtype) == ((8, 32), np.float16, np.uint8)
    assert q.nbytes == 8 * (32 + 4 + 2)
    assert lowbit.quantize(normal(2, 3), "mx4").scales is None
    assert lowbit.quantize(normal(2, 3), "fp8_e4m3").scales.shape == (2,)
    assert lowbit.__version__ == version("lowbit")


@pytest.mark.parametrize("format", FORMATS)
def test_matmul_and_lookup_agree_with_dequantize(format):
    source = lowbit.quantize(normal(20, 96), format)
    weights, x, bias = lowbit.dequantize(source), normal(2, 3, 96, seed=1), normal(20)
    for q in (source, lowbit.prepack(source), pickle.loads(pickle.dumps(source))):
        assert_product(lowbit.matmul(x, q, bias=bias), x, weights, bias)
        assert_product(lowbit.matmul(x[0, 0], q), x[0, 0], weights)
        assert_same_bits(lowbit.embedding(q, [[3, 19], [0, 3]]), weights[[[3, 19], [0, 3]]])
        exact = x @ weights.T
        assert np.linalg.norm(lowbit.matmul(x, q, "int8") - exact) < 0.01 * np.linalg.norm(exact)


def test_fp8_activations_equal_quantizing_first():
    q, x = lowbit.quantize(normal(9, 50), "fp8_e4m3fnuz"), normal(4, 50, seed=1)
    quantized_x = lowbit.quantize(x, q.format, scale_ub=1.5)
    assert_same_bits(lowbit.matmul(x, q, "fp8", scale_ub=1.5), lowbit.matmul(quantized_x, q))
    assert_same_bits(lowbit.matmul(quantized_x, q, "fp8"), lowbit.matmul(quantized_x, q))


def test_wrap_reads_in_place(q, tmp_path):
    wide = np.zeros((8, 40), np.uint8)
    wide[:, 3:35] = q.data
    q.scales.tofile(tmp_path / "scales")
    mapped = np.memmap(tmp_path / "scales", np.uint32, "r")
    wrapped = lowbit.wrap(q.format, q.shape, wide[:, 3:35], mapped, q.zeros.tobytes())
    assert_same_planes(wrapped, q)
    assert_same_bits(lowbit.dequantize(wrapped), lowbit.dequantize(q))
    assert np.shares_memory(wrapped.scales, mapped)
    wide[0] ^= 0xFF
    assert (lowbit.dequantize(wrapped)[0] != lowbit.dequantize(q)[0]).all()


def test_results_keep_their_memory_alive(q):
    expected = lowbit.dequantize(q)
    tensors = [
        lowbit.prepack(copy.deepcopy(q)),
        lowbit.wrap(q.format, q.shape, q.data.copy(), q.scales.copy(), q.zeros.copy()),
    ]
    gc.collect()
    for tensor in tensors:
        assert_same_bits(lowbit.dequantize(tensor), expected)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.pad(x, ((0, 0), (1, 2)))[:, 1:-2],
        lambda x: x.astype(np.float64),
        lambda x: x.astype(">f4"),
        np.ndarray.tolist,
    ],
)
def test_input_may_be_laid_out_any_way(arrange):
    x = normal(5, 40)
    assert_same_planes(lowbit.quantize(arrange(x), "int5"), lowbit.quantize(x, "int5"))


def test_broadcast_rows_are_read_as_repeats():
    x = np.broadcast_to(normal(40), (5, 40))
    assert_same_planes(lowbit.quantize(x, "int5"), lowbit.quantize(x.copy(), "int5"))


def test_out_is_written_in_place(q):
    whole = np.full((8, 70), 7, np.float16)
    assert np.shares_memory(lowbit.dequantize(q, out=whole[:, 2:66]), whole)
    assert_same_bits(whole[:, 2:66], lowbit.dequantize(q, "float16"))
    assert (whole[:, :2] == 7).all() and (whole[:, 66:] == 7).all()
    bits = lowbit.dequantize(q, "bfloat16", np.empty(q.shape, np.uint16))
    assert_same_bits(bits.view(ml_dtypes.bfloat16), lowbit.dequantize(q, ml_dtypes.bfloat16))


class Foreign:
    """Another framework's tensor: it has DLPack and nothing else."""

    def __init__(self, array, **changes):
        self.array, self.changes = array, changes

    def __dlpack__(self):
        capsule = self.array.__dlpack__()
        tensor = _dlpack._DLTensor.from_address(_dlpack._capsule_pointer(capsule, b"dltensor"))
        for field, value in self.changes.items():
            setattr(tensor, field, value)
        return capsule


class Versioned(Foreign):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("foreign", [Foreign, Versioned])
def test_dlpack_goes_in_without_a_copy_and_is_released(q, foreign):
    out = np.empty((3, 70), np.float32)[:, :64]
    lowbit.embedding(q, foreign(np.int32([1, 2, 3])), out=foreign(out))
    assert_same_bits(out, lowbit.dequantize(q)[1:4])
    data = q.data.copy()
    wrapped = lowbit.wrap(q.format, q.shape, foreign(data), q.scales, q.zeros)
    assert np.shares_memory(wrapped.data, data)
    alive = weakref.ref(data)
    del data
    assert alive() is not None
    del wrapped
    assert alive() is None


def test_dlpack_carries_bfloat16():
    x = normal(4, 32).astype(ml_dtypes.bfloat16)
    foreign = Foreign(x.view(np.uint16), code=4)
    assert_same_planes(lowbit.quantize(foreign, "mx4"), lowbit.quantize(x, "mx4"))


def test_without_ml_dtypes_bfloat16_is_uint16():
    script = """
import sys; sys.modules["ml_dtypes"] = None
import lowbit
bits = lowbit.dequantize(lowbit.quantize([[1, -2]], "mx4"), "bfloat16")
print(bits.dtype, bits.tolist(), lowbit.dequantize(lowbit.quantize(bits, "mx4")).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "uint16 [[16256, 49152]] [[1.0, -2.0]]\n"


X = normal(2, 64)
REFUSALS = {
    "unknown key": lambda q: lowbit.quantize(X, "int4:size=3"),
    "must be a name": lambda q: lowbit.quantize(X, "int4\0:group=3"),
    "must be a matrix": lambda q: lowbit.quantize(X[0], "int4"),
    "dtype int32": lambda q: lowbit.quantize(X.astype(np.int32), "int4"),
    "not an array": lambda q: lowbit.quantize([[1.0], [1.0, 2.0]], "int4"),
    "is Inf": lambda q: lowbit.quantize(np.full((1, 1), 1e300), "int4"),
    "one of even": lambda q: lowbit.quantize(X, "mx4", rounding="up"),
    "seed is -1": lambda q: lowbit.quantize(X, "mx4", rounding="stochastic", seed=-1),
    "scale_ub is 0": lambda q: lowbit.quantize(X, "fp8_e4m3", scale_ub=0),
    "device type 4": lambda q: lowbit.quantize(Foreign(X, device_type=4), "int4"),
    "data has 255 bytes": lambda q: lowbit.wrap(q.format, q.shape, bytes(255), q.scales, q.zeros),
    "data has 257 bytes": lambda q: lowbit.wrap(q.format, q.shape, bytes(257), q.scales, q.zeros),
    "needs a zeros plane": lambda q: lowbit.wrap(q.format, q.shape, q.data, q.scales),
    "no scales plane": lambda q: lowbit.wrap("mx4", (1, 32), bytes(17), q.scales),
    "no tensor scale": lambda q: lowbit.wrap("mx4", (1, 32), bytes(17), tensor_scale=1.0),
    "in place": lambda q: lowbit.wrap(q.format, q.shape, q.data[::-1], q.scales, q.zeros),
    "a size in the shape": lambda q: lowbit.wrap("mx4", (2**64 + 1, 32), bytes(17)),
    "must be a lowbit.Tensor": lambda q: lowbit.dequantize(X),
    "dtype is 'int8'": lambda q: lowbit.dequantize(q, "int8"),
    "out has shape": lambda q: lowbit.dequantize(q, out=X),
    "out has dtype": lambda q: lowbit.dequantize(q, "float16", normal(8, 64)),
    "must be contiguous": lambda q: lowbit.dequantize(q, out=normal(64, 8).T),
    "not a writable": lambda q: lowbit.dequantize(q, out=np.broadcast_to(X[0], (8, 64))),
    "is 8, but table has 8 rows": lambda q: lowbit.embedding(q, [0, 8]),
    "is -2": lambda q: lowbit.embedding(q, [-2]),
    "too large": lambda q: lowbit.embedding(q, np.uint64([2**64 - 1])),
    "indices has dtype": lambda q: lowbit.embedding(q, [1.0]),
    "x has 63 columns": lambda q: lowbit.matmul(X[:, 1:], q),
    "bias has shape": lambda q: lowbit.matmul(X, q, bias=normal(7)),
    "out overlaps x": lambda q: lowbit.matmul(X, q, out=X[:, :8]),
    "in memory only": lambda q: pickle.dumps(lowbit.prepack(q)),
    "thread count is -1": lambda q: lowbit.set_num_threads(-1),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(q, cause):
    with pytest.raises(lowbit.Error, match=cause):
        REFUSALS[cause](q)


def test_threads_may_share_tensors_while_the_count_changes(configure):
    q, x = lowbit.prepack(lowbit.quantize(normal(256, 512), "int4")), normal(9, 512)
    expected = lowbit.matmul(x, q, "int8")
    configure(3)
    assert lowbit.get_num_threads() == 3

    def work(turn):
        if turn % 10 == 0:
            lowbit.set_num_threads(1 + turn % 3)
        return lowbit.matmul(x, q, "int8")

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(work, range(200)):
            assert_same_bits(found, expected)


def test_the_environment_forces_and_explains_kernels(q, configure, capfd):
    configure(LOWBIT_KERNEL="matmul.reference,embedding.reference", LOWBIT_VERBOSE="1")
    with lowbit.trace() as kernels:
        lowbit.matmul(X, q)
        lowbit.embedding(q, [0])
    assert kernels == ["matmul.reference", "embedding.reference"]
    assert ["lowbit:", "matmul.reference", "chosen,"] in [
        line.split()[:3] for line in capfd.readouterr().err.splitlines()
    ]
    with pytest.raises(lowbit.Error, match="which is no kernel"):
        configure(LOWBIT_KERNEL="matmul.fastest")
