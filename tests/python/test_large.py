"""Tensors past 2^31 elements and 4 GiB. Pages that stay zero take no memory; the peak is 6 GB."""

import mmap

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import lowbit
from helpers import EVERY_FORMAT, assert_product, assert_same_bits, assert_same_planes, normal, raw

pytestmark = pytest.mark.large

PLANES = ("data", "scales", "zeros")
MAP_NORESERVE = 0x4000


def zeros(shape, dtype, huge_pages=True):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE)
    memory.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


def planes_of(q):
    return {name: plane for name in PLANES if (plane := getattr(q, name)) is not None}


def ending_with(tail, rows):
    """A tensor of zero bytes, but for its last rows."""
    planes = {}
    for name, plane in planes_of(tail).items():
        planes[name] = zeros(plane.nbytes * rows // tail.shape[0], np.uint8)
        planes[name][-plane.nbytes :] = raw(plane)
    return lowbit.wrap(tail.format, (rows, tail.shape[1]), **planes)


def last_rows(q, count):
    return lowbit.embedding(q, np.arange(q.shape[0] - count, q.shape[0]), packed=True)


@pytest.mark.parametrize(
    ("format", "rows", "cols"),
    [("fbgemm:bits=4", 2**26 + 1, 32), ("mx4", 2**19 + 1, 4096), ("fp8_e4m3", 2**20 + 1, 4096)],
)
def test_the_last_row_has_the_bytes_that_it_gets_alone(format, rows, cols):
    x = zeros((rows, cols), np.float16)
    x[-1] = normal(cols)
    assert_same_planes(last_rows(lowbit.quantize(x, format), 1), lowbit.quantize(x[-1:], format))


def test_dequantize_and_lookup_fill_an_output_past_both_limits():
    tail = lowbit.quantize(normal(16, 4096), "torchao:bits=3,group=128")
    expected = lowbit.dequantize(tail, "float16")
    out = zeros((2**19 + 16, 4096), np.float16)
    lowbit.dequantize(ending_with(tail, len(out)), out=out)
    assert_same_bits(out[-16:], expected)
    assert not out[:16].any()
    lowbit.embedding(tail, 15 - np.arange(len(out)) % 16, out=out)
    assert_same_bits(out[-16:], expected[::-1])
    lowbit.embedding_bag(tail, np.arange(len(out)) % 16, np.arange(len(out) + 1), out=out)
    np.testing.assert_array_equal(out[-16:], expected)


def test_one_row_may_be_that_long():
    x = zeros((1, 2**31 + 64), np.float16)
    x[0, -64:] = normal(64)
    q, tail = lowbit.quantize(x, "q4_0"), lowbit.quantize(x[:, -64:], "q4_0")
    np.testing.assert_array_equal(q.data[:, -36:], tail.data)
    assert_same_bits(lowbit.dequantize(q, out=x)[:, -64:], lowbit.dequantize(tail, "float16"))


@pytest.mark.parametrize("format", EVERY_FORMAT)
def test_the_end_of_a_table_of_4_gib_is_looked_up_and_updated(format):
    if format.endswith("tensor"):
        format = format.replace("tensor", "128x128")  # whose scales grow with the rows
    tail = lowbit.quantize(normal(128, 768), format)
    rows = 128 * (2**32 // tail.data.nbytes + 2)
    q, last = ending_with(tail, rows), np.arange(rows - 128, rows)
    assert_same_bits(lowbit.embedding(q, last), lowbit.dequantize(tail))
    assert_same_bits(
        lowbit.embedding_bag(q, last, [0, 100, 128]),
        lowbit.embedding_bag(tail, np.arange(128), [0, 100, 128]),
    )
    if "axis=0" not in format and "128x128" not in format:
        lowbit.quantize(normal(1, 768, seed=1), out=q, rows=[rows - 1])
        assert_same_planes(last_rows(q, 1), lowbit.quantize(normal(1, 768, seed=1), format))


def test_weights_of_4_gib_are_multiplied_prepacked_and_converted():
    tail = lowbit.quantize(normal(16, 4096), "q8_0")
    q, x = ending_with(tail, 2**20 + 16), normal(1, 4096, seed=1)
    assert_product(lowbit.matmul(x, q)[:, -16:], x, lowbit.dequantize(tail))
    rounded = lowbit.dequantize(lowbit.quantize(x, "int8:group=32,scale=f32"))
    for make in (lambda: q, lambda: lowbit.prepack(q)):
        weights = make()
        y = lowbit.matmul(lowbit.quantize(x, "int8:group=32,scale=f32"), weights)
        assert_product(y[:, -16:], rounded, lowbit.dequantize(tail))
        assert not y[:, :-16].any()
        assert_same_planes(last_rows(weights, 16), tail)
    del weights
    assert_same_planes(last_rows(lowbit.convert(q, "q8_0"), 16), tail)


def test_a_product_may_have_that_many_elements():
    q, x = lowbit.quantize(normal(2**16, 1), "int8"), normal(2**15 + 1, 1)
    y = lowbit.matmul(x, q, out=zeros((len(x), 2**16), np.float16))
    np.testing.assert_allclose(y[-1], x[-1] * lowbit.dequantize(q)[:, 0], rtol=1e-3, atol=1e-6)


def far_apart(array):
    """A copy whose second row starts past 2^31 bytes, and whose third past 2^32."""
    array = array.reshape(len(array), -1)
    stride = 2**31 + 4096
    memory = zeros(len(array) * stride // array.itemsize, array.dtype, huge_pages=False)
    spread = as_strided(memory, array.shape, (stride, array.itemsize))
    spread[:] = array
    return spread


def test_rows_that_are_gigabytes_apart_on_every_back_end(device):
    """The shim's memory is the host's, so an array has only to be called the device's."""

    def there(array):
        return (
            array if device == "cpu" else lowbit.DeviceArray(array, lowbit._devices.parse(device))
        )

    def tensor(q, place):
        return lowbit.wrap(
            q.format, q.shape, **{n: there(place(p)) for n, p in planes_of(q).items()}
        )

    def results(format, place):
        x = there(place(normal(4, 768).astype(np.float16)))
        order = there(np.array([3, 0, 2, 1]))
        blank = lowbit.quantize(np.zeros((4, 768), np.float32), format)
        q = lowbit.quantize(x, out=tensor(blank, place))
        outs = [place(np.zeros((4, cols), np.float32)) for cols in (768, 768, 768, 768, 4, 4)]
        lowbit.dequantize(q, out=there(outs[0]))
        lowbit.dequantize(lowbit.prepack(q), out=there(outs[1]))
        lowbit.embedding(q, order, out=there(outs[2]))
        lowbit.embedding_bag(q, order, there(np.arange(5)), out=there(outs[3]))
        lowbit.matmul(x, q, out=there(outs[4]))
        lowbit.matmul(x, q, "fp8" if format.startswith("fp8") else "int8", out=there(outs[5]))
        if device == "cpu":
            outs.append(lowbit.dequantize(lowbit.convert(q, out=tensor(blank, place))))
        lowbit.synchronize()
        return outs

    for format in EVERY_FORMAT:
        for found, expected in zip(
            results(format, far_apart), results(format, np.copy), strict=True
        ):
            assert expected.any()
            assert_same_bits(found, expected)
