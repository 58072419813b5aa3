"""DLPack, in and out. NumPy's own refuses bf16, FP8 and GPUs."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as pointer
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowbit import _abi, _streams
from lowbit._abi import Error
from lowbit._devices import CPU, Device

DEVICE_TYPES = {"cuda": 2, "rocm": 10}
# Pinned memory is the CPU's, and managed memory the GPU's.
_DEVICE_KINDS = {1: "cpu", 3: "cpu", 11: "cpu", 2: "cuda", 13: "cuda", 10: "rocm"}
_NUMPY_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_DEFAULT_STREAMS = {"cuda": 1, "rocm": 0}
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


class _Memory:
    def __init__(self, owner: object, interface: dict[str, object]) -> None:
        self._owner = owner
        self.__array_interface__ = {"version": 3, **interface}


def array_at(
    owner: object,
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    typestr: str,
    read_only: bool = False,
) -> NDArray[Any]:
    """An array over an address, which keeps `owner` alive. Making it reads nothing."""
    # An empty tensor may have a null pointer, which NumPy would not take.
    data = (address or 16, read_only)
    return np.asarray(
        _Memory(owner, {"shape": shape, "strides": strides, "typestr": typestr, "data": data})
    )


def _device(name: str, device_type: int, number: int) -> Device:
    if device_type not in _DEVICE_KINDS:
        raise Error(
            f"{name} is on DLPack device type {device_type}, which lowbit has no back end for",
            "LOWBIT_DEVICE_UNAVAILABLE",
        )
    return (
        CPU if _DEVICE_KINDS[device_type] == "cpu" else Device(_DEVICE_KINDS[device_type], number)
    )


def stream_number(device: Device) -> int:
    """The current stream, in DLPack's terms."""
    return _streams.current().address or _DEFAULT_STREAMS[device.kind]


def stream_address(number: int | None, device: Device) -> int | None:
    """The other way. None is the default stream, on both sides."""
    if number is None or number in (0, _DEFAULT_STREAMS[device.kind]):
        return None
    return _abi.integer("the stream", number, 1, 2**64 - 1)


def _capsule_of(name: str, source: Any) -> object:
    device = (
        _device(name, *source.__dlpack_device__()) if hasattr(source, "__dlpack_device__") else CPU
    )
    # The producer makes that stream wait for its own work.
    options = {} if device == CPU else {"stream": stream_number(device)}
    try:
        return source.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__(**options)


def _contents(capsule: object) -> tuple[_DLTensor, bool]:
    kind = _capsule_name(capsule)
    address = _capsule_pointer(capsule, kind)
    if kind != b"dltensor_versioned":
        return _DLTensor.from_address(address), False
    versioned = _VersionedTensor.from_address(address)
    return versioned.tensor, bool(versioned.flags & _READ_ONLY)


def view(name: str, source: object, bfloat16: np.dtype[Any]) -> tuple[NDArray[Any], Device]:
    """Types that NumPy lacks come as unsigned integers, except that bf16 comes as `bfloat16`."""
    try:
        # PyTorch keeps a view's negation or conjugation as a flag, which DLPack would drop.
        for resolve in ("resolve_conj", "resolve_neg"):
            source = getattr(source, resolve)() if hasattr(source, resolve) else source
        capsule = _capsule_of(name, source)
    except (BufferError, RuntimeError, ValueError) as refusal:
        raise Error(f"{name} cannot be shared through DLPack: {refusal}") from refusal
    tensor, read_only = _contents(capsule)
    device = _device(name, tensor.device_type, tensor.device_id)
    if tensor.bits * tensor.lanes not in (8, 16, 32, 64, 128):
        raise Error(f"{name} has {tensor.bits * tensor.lanes}-bit elements; view it as bytes")
    size = tensor.bits * tensor.lanes // 8
    strides = tensor.strides[: tensor.ndim] if tensor.strides else []
    # The capsule stays unconsumed, so that its own destructor releases the tensor.
    array = array_at(
        capsule,
        (tensor.data or 0) + tensor.byte_offset,
        tuple(tensor.shape[: tensor.ndim]),
        tuple(stride * size for stride in strides) or None,
        f"={_NUMPY_KINDS.get(tensor.code, 'u')}{size}",
        read_only,
    )
    return array.view(bfloat16) if tensor.code == _BFLOAT else array, device


def export(layout: NDArray[Any], device: Device, max_version: Any) -> object:
    """NumPy makes the capsule, with its deleter, and then the device and type are put right."""
    # uint16 is what bf16 comes as without ml_dtypes.
    is_bfloat16 = layout.dtype.name in ("bfloat16", "uint16")
    plain = layout.view(np.uint16) if is_bfloat16 else layout
    try:
        capsule = plain.__dlpack__(max_version=max_version)
    except TypeError:  # NumPy before 2.1
        capsule = plain.__dlpack__()
    tensor, _ = _contents(capsule)
    tensor.device_type, tensor.device_id = DEVICE_TYPES[device.kind], device.number
    if is_bfloat16:
        tensor.code = _BFLOAT
    return capsule
