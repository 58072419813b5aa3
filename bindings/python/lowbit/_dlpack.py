"""A NumPy view of a DLPack tensor. NumPy's own importer refuses bf16 and FP8."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as pointer
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowbit._abi import Error

_HOST_DEVICES = (1, 3, 11)  # the CPU's memory, plain or pinned for CUDA or ROCm
_NUMPY_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4
_READ_ONLY = 1


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", pointer),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", pointer),
        ("deleter", pointer),
        ("flags", c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Export:
    """Keeps the capsule unconsumed, so that its own destructor releases the tensor."""

    def __init__(self, capsule: object, tensor: _DLTensor, read_only: bool) -> None:
        self._capsule = capsule
        size = tensor.bits * tensor.lanes // 8
        strides = tensor.strides[: tensor.ndim] if tensor.strides else None
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape[: tensor.ndim]),
            "strides": tuple(stride * size for stride in strides) if strides else None,
            "typestr": f"={_NUMPY_KINDS.get(tensor.code, 'u')}{size}",
            # An empty tensor may have a null pointer, which NumPy would not take.
            "data": ((tensor.data or size) + tensor.byte_offset, read_only),
        }


def _export(source: Any) -> object:
    try:
        return source.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__()


def view(name: str, source: object, bfloat16: np.dtype[Any]) -> NDArray[Any]:
    """Types that NumPy lacks come as unsigned integers, except that bf16 comes as `bfloat16`."""
    try:
        capsule = _export(source)
    except (BufferError, RuntimeError) as refusal:
        raise Error(f"{name} cannot be shared through DLPack: {refusal}") from refusal
    kind = _capsule_name(capsule)
    address = _capsule_pointer(capsule, kind)
    if kind == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(address)
        tensor, read_only = versioned.tensor, bool(versioned.flags & _READ_ONLY)
    else:
        tensor, read_only = _DLTensor.from_address(address), False
    if tensor.device_type not in _HOST_DEVICES:
        raise Error(
            f"{name} is on DLPack device type {tensor.device_type}, not in the CPU's memory",
            "LOWBIT_DEVICE_UNAVAILABLE",
        )
    if tensor.bits * tensor.lanes not in (8, 16, 32, 64, 128):
        raise Error(f"{name} has {tensor.bits * tensor.lanes}-bit elements; view it as bytes")
    array = np.asarray(_Export(capsule, tensor, read_only))
    return array.view(bfloat16) if tensor.code == _BFLOAT else array
