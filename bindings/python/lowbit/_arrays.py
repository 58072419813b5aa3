"""From what callers pass to the C ABI's lowbit_dense, with no copy where the layout allows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lowbit import _abi, _dlpack
from lowbit._abi import Error
from lowbit._device_array import DeviceArray
from lowbit._device_memory import BorrowedMemory
from lowbit._devices import CPU, Device

Array = NDArray[Any]
Buffer = NDArray[Any] | DeviceArray

try:
    import ml_dtypes

    BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
except ImportError:
    BFLOAT16 = np.dtype(np.uint16)

NUMPY_DTYPES: dict[int, np.dtype[Any]] = {
    _abi.F32: np.dtype(np.float32),
    _abi.F16: np.dtype(np.float16),
    _abi.BF16: BFLOAT16,
    _abi.I32: np.dtype(np.int32),
    _abi.I64: np.dtype(np.int64),
    _abi.U8: np.dtype(np.uint8),
    _abi.I8: np.dtype(np.int8),
}
_CODES = {dtype: code for code, dtype in NUMPY_DTYPES.items()}
_FLOATS = (np.dtype(np.float32), np.dtype(np.float16), BFLOAT16)


def device_of(array: Buffer) -> Device:
    return array._device if isinstance(array, DeviceArray) else CPU


def as_array(name: str, source: object, device: Device | None = None) -> Buffer:
    """With `device`, it must be there. On a GPU, the current stream may read it from now on."""
    array = _as_array(name, source)
    if device is not None and device_of(array) != device:
        raise Error(f"{name} is on {device_of(array)}, but must be on {device}")
    will_read(array)
    return array


def will_read(array: Buffer) -> None:
    if isinstance(array, DeviceArray):
        array._memory.will_read()


def will_write(array: Buffer) -> None:
    if isinstance(array, DeviceArray):
        array._memory.will_write()


def _as_array(name: str, source: object) -> Buffer:
    if isinstance(source, np.ndarray):
        return np.asarray(source)
    if isinstance(source, DeviceArray):
        return source
    if hasattr(source, "__dlpack__"):
        array, device = _dlpack.view(name, source, BFLOAT16)
        if device == CPU:
            return array
        return DeviceArray(array, device, BorrowedMemory(device, array, source))
    try:
        return np.asarray(memoryview(source) if isinstance(source, bytes) else source)
    except (TypeError, ValueError) as refusal:
        raise Error(f"{name} is not an array: {refusal}") from refusal


def float_input(name: str, source: object, device: Device | None = None) -> Buffer:
    """f32, f16 and bf16 pass as they are. Wider floats and Python's numbers become f32."""
    array = as_array(name, source, device)
    if array.dtype in _FLOATS:
        return array
    python_integers = array.dtype.kind == "i" and isinstance(source, list | tuple)
    if isinstance(array, DeviceArray) or (array.dtype.kind != "f" and not python_integers):
        raise Error(f"{name} has dtype {array.dtype}, but must be float32, float16 or bfloat16")
    with np.errstate(over="ignore"):  # the library reports the Inf, with its row
        return array.astype(np.float32)


def as_float32(array: Array) -> Array:
    """NumPy's own cast would take bf16 for integers, where it is held as uint16."""
    if array.dtype == BFLOAT16:
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32)


def index_input(name: str, source: object, device: Device) -> Buffer:
    array = as_array(name, source, device)
    if array.dtype in (np.int32, np.int64):
        return array
    if isinstance(array, DeviceArray):
        raise Error(f"{name} has dtype {array.dtype}, but on a GPU must be int32 or int64")
    if array.size > 0:
        if array.dtype.kind not in "iu":
            raise Error(f"{name} has dtype {array.dtype}, but must hold 64-bit integers or less")
        if int(array.max()) >= 2**63:  # it would wrap, perhaps to the pruned row's -1
            raise Error(f"{name} holds {array.max()}, which is too large", "LOWBIT_OUT_OF_RANGE")
    return array.astype(np.int64)


def has_plain_rows(matrix: Buffer) -> bool:
    """Whether each row is contiguous, and they follow in order without overlapping."""
    (rows, cols), (row_stride, col_stride) = matrix.shape, matrix.strides
    return bool(matrix.size == 0) or (
        (cols == 1 or col_stride == matrix.itemsize)
        and (rows == 1 or row_stride >= cols * matrix.itemsize)
    )


def address(array: Buffer) -> int:
    return array._address if isinstance(array, DeviceArray) else array.ctypes.data


def dense(matrix: Buffer) -> _abi.Dense:
    """For a matrix with plain rows, which the caller must keep alive."""
    rows, cols = matrix.shape
    stride = matrix.strides[0] if rows > 1 and cols > 0 else cols * matrix.itemsize
    size = (rows - 1) * stride + cols * matrix.itemsize if rows > 0 else 0
    return _abi.Dense(address(matrix), size, rows, cols, stride, _CODES.get(matrix.dtype, 0))


def as_rows(array: Buffer) -> Buffer:
    """Folds the leading axes into one, and copies only if the rows are not plain."""
    matrix = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    if has_plain_rows(matrix):
        return matrix
    if isinstance(matrix, DeviceArray):
        raise Error(f"a GPU array with strides {array.strides} must be made contiguous first")
    return np.ascontiguousarray(matrix)


def as_list(array: Buffer) -> Buffer:
    return as_rows(array.reshape(1, array.size))


def allocate(shape: tuple[int, ...], dtype: DTypeLike, device: Device) -> Buffer:
    if device != CPU:
        return DeviceArray.empty(shape, dtype, device)
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError) as refusal:
        raise Error(f"no memory for an array of shape {shape}", "LOWBIT_OUT_OF_MEMORY") from refusal


def _float_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        wanted = BFLOAT16 if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)
        if wanted in _FLOATS:
            return wanted
    except TypeError:
        pass
    raise Error(f"dtype is {dtype!r}, but must be float32, float16 or bfloat16")


class Output:
    """Where a call writes: the caller's `out` if there is one, else a new array."""

    def __init__(
        self, shape: tuple[int, ...], dtype: DTypeLike | None, out: object, device: Device
    ) -> None:
        wanted = _float_dtype("float32" if dtype is None else dtype)
        if getattr(out, "is_neg", bool)():
            raise Error("out is a negated view, which cannot be written in place")
        array = allocate(shape, wanted, device) if out is None else as_array("out", out, device)
        self.array: Any = array
        if wanted == BFLOAT16 and array.dtype == np.uint16:
            array = array.view(BFLOAT16)
        if array.dtype not in (_FLOATS if dtype is None else (wanted,)):
            expected = "float32, float16 or bfloat16" if dtype is None else wanted
            raise Error(f"out has dtype {array.dtype}, but must be {expected}")
        if array.shape != shape:
            raise Error(f"out has shape {array.shape}, but must be {shape}")
        if isinstance(out, list | tuple) or not array.flags.writeable:
            raise Error("out is not a writable array")
        matrix = as_rows(array)
        if matrix.size > 0 and address(matrix) != address(array):
            raise Error("out's rows must be contiguous, and evenly spaced in rising order")
        will_write(matrix)
        self.dense = dense(matrix)
