import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lowbit

CHIPS = {"cuda": "sm_89", "rocm": "gfx942"}
DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}

# These hold any multiple of 64 columns, and each row of all but the last stands alone.
FORMATS = [
    *(f"int{bits}:group=32" for bits in range(1, 9)),
    "int4:group=64,zeros=yes,scale=bf16",
    "int3:group=row,zeros=yes,scale=f32",
    *(f"torchao:bits={bits},group=32" for bits in range(1, 9)),
    "torchao:zeros=no",
    "mx4",
    "mx4:group=6",
    *(f"fbgemm:bits={bits},params={end}" for bits in (2, 4, 8) for end in ("back", "front")),
    "fp8_e4m3",
    "fp8_e4m3fnuz",
    "fp8_e5m2",
    "deepspeed:bits=4,group=32",
    "deepspeed:bits=8,group=4,axis=0,scale=bf16",
]
# Every format that the library lists, and more with their keys changed. All hold 4 x 768.
EVERY_FORMAT = list(
    dict.fromkeys(
        [
            *lowbit.formats(),
            *FORMATS,
            *(f"fp8_e4m3:group={group}" for group in ("tensor", "128", "128x128")),
            *(f"executorch:bits={bits},group=32,zeros=yes" for bits in (2, 4, 8)),
            "executorch:scale=f16",
            "fbgemm:bits=8,scale=f16",
            "mxfp8_e5m2:swizzled=yes",
        ]
    )
)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def raw(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def narrow(values, dtype):
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(DTYPES[dtype])


def assert_same_bits(found, expected):
    """Any NaN equals any other; everything else must match bit for bit, signs of zero included."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    nan = np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(found.astype(np.float32)), nan)
    bits = f"u{found.itemsize}"
    np.testing.assert_array_equal(found.view(bits)[~nan], expected.view(bits)[~nan])


def assert_same_planes(found, expected):
    assert found.tensor_scale == expected.tensor_scale
    for name in ("data", "scales", "zeros"):
        a, b = getattr(found, name), getattr(expected, name)
        assert (a is None) == (b is None)
        if a is not None:
            np.testing.assert_array_equal(raw(a), raw(b), err_msg=name)


def assert_product(found, x, weights, bias=0.0):
    """Against float64, within what f32 sums may lose."""
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    bound = 2e-6 * (np.abs(x) @ np.abs(weights).T + np.abs(bias))
    assert found.shape == bound.shape
    assert (np.abs(found - (x @ weights.T + bias)) <= bound).all()


def use_shim(vendor, monkeypatch):
    folder = Path(os.environ.get("LOWBIT_SHIMS", "")) / CHIPS[vendor]
    if not folder.is_dir():
        pytest.skip("LOWBIT_SHIMS does not name the folder of the shims")
    monkeypatch.setenv("LOWBIT_MODULE_PATH", str(folder.resolve()))
    return vendor


class Foreign:
    """Another library's GPU tensor, which offers only DLPack."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream, **options):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream, **options)


def on(device, *arrays):
    return [lowbit.to_device(np.asarray(array), device) for array in arrays]


def moved(value, device):
    if isinstance(value, list):
        return [moved(item, device) for item in value]
    if isinstance(value, lowbit.Tensor):
        return value.to(device)
    return (
        lowbit.to_device(value, device)
        if isinstance(value, np.ndarray | lowbit.DeviceArray)
        else value
    )


def run_on(device, monkeypatch):
    """Makes lowbit's operations take their operands to a device, and bring the result back."""

    def detour(operation):
        def call(*arguments, **options):
            theirs = {name: moved(value, device) for name, value in options.items()}
            with lowbit.trace() as kernels:
                result = operation(*moved(list(arguments), device), **theirs)
            lowbit.synchronize(device)
            assert kernels[0].endswith(device)
            if "skipped" in options:
                options["skipped"][:] = theirs["skipped"].numpy()
            return moved(result, "cpu")

        return call

    for name in ("quantize", "dequantize", "embedding", "embedding_bag", "matmul"):
        monkeypatch.setattr(lowbit, name, detour(getattr(lowbit, name)))
