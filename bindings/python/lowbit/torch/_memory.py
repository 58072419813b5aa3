"""Between PyTorch's tensors and lowbit's, with no copy.

On a GPU, PyTorch's own rules for streams hold: its allocator owns the memory, and work goes on its
current stream.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.utils import dlpack

import lowbit
from lowbit import _dlpack, _tensor
from lowbit._device_array import DeviceArray
from lowbit._devices import CPU, Device

DEVICE_TYPES = ("cpu", "cuda")  # PyTorch says "cuda" for ROCm too


@functools.cache
def device_of(device: torch.device) -> Device:
    if device.type not in DEVICE_TYPES:
        raise lowbit.Error(f"lowbit has no back end for {device}", "LOWBIT_DEVICE_UNAVAILABLE")
    if device.type == "cpu":
        return CPU
    return Device("cuda" if torch.version.hip is None else "rocm", device.index)


def as_device_array(tensor: torch.Tensor) -> DeviceArray:
    """Not through DLPack, which would make streams wait, and refuses all but the current GPU."""
    size = tensor.itemsize
    strides = tuple(stride * size for stride in tensor.stride())
    typestr = f"={'i' if tensor.dtype == torch.int64 else 'u'}{size}"
    layout = _dlpack.array_at(tensor, tensor.data_ptr(), tuple(tensor.shape), strides, typestr)
    return DeviceArray(layout, device_of(tensor.device))


def wrap(
    format: str, shape: Sequence[int], planes: Mapping[str, torch.Tensor | None]
) -> lowbit.Tensor:
    arrays = {
        name: plane if plane is None or plane.is_cpu else as_device_array(plane)
        for name, plane in planes.items()
    }
    return lowbit.wrap(format, shape, arrays.pop("data", None), **arrays)


def planes_of(q: lowbit.Tensor) -> dict[str, torch.Tensor]:
    """As rows of bytes, which no change of the model's dtype can touch."""
    planes = {}
    for name, plane in _tensor.planes_of(q).items():
        rows = plane.reshape(plane.size, 1) if plane.ndim == 1 and name != "prepacked" else plane
        if isinstance(rows, DeviceArray):
            planes[name] = dlpack.from_dlpack(rows.view(np.uint8)).contiguous()
        else:
            rows = np.require(rows, requirements=("C", "W"))
            planes[name] = torch.from_numpy(rows.view(np.uint8))
    return planes


def byte_shapes(
    format: str, shape: Sequence[int], has_tensor_scale: bool
) -> dict[str, tuple[int, int]]:
    """Each plane's rows, and the bytes in one."""
    specs = _tensor.plane_specs(format, shape, has_tensor_scale)
    return {
        name: (rows, cols * getattr(torch, dtype).itemsize)
        for name, (dtype, (rows, cols)) in specs.items()
    }


def as_rows_of_bytes(
    format: str, shape: Sequence[int], planes: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """From planes of the right sizes, with any dtypes and shapes."""
    shapes = byte_shapes(format, shape, "tensor_scale" in planes)
    return {
        name: plane.flatten().view(torch.uint8).view(shapes[name]) for name, plane in planes.items()
    }
