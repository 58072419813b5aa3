"""Quantized tensors: a format, a shape and the planes that hold the bytes."""

from __future__ import annotations

import ctypes
import functools
import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lowbit import _abi, _arrays, _devices
from lowbit._abi import Error
from lowbit._arrays import Buffer
from lowbit._device_array import DeviceArray
from lowbit._devices import CPU, Device

if TYPE_CHECKING:
    from lowbit._entries import Quantized


def formats() -> list[str]:
    """The name of every format, without keys: "int1" to "int8", "torchao", and so on."""
    names = map(_abi.library.lowbit_known_format_name, itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


class Tensor:
    """A quantized matrix, made by `quantize`, `wrap` or `prepack`."""

    # For `save` to write again: what a file said of it, or else the type that it was made from.
    _origin: Quantized | None = None
    _source_dtype = "float32"

    def __init__(
        self,
        handle: _abi.Handle,
        format: str,
        shape: tuple[int, int],
        planes: Mapping[str, Buffer],
        has_tensor_scale: bool,
    ) -> None:
        self._has_tensor_scale = has_tensor_scale  # even if prepack hides it
        self._handle = handle
        self._format = format
        self._shape = shape
        self._planes = planes  # the handle points into these
        self._device = _arrays.device_of(next(iter(planes.values())))
        self._sets_of_itself: dict[int | None, _abi.Handle] = {}  # lowbit.torch's, by padding_idx

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns of the values it stands for."""
        return self._shape

    @property
    def format(self) -> str:
        """The format's name, with every key spelled out."""
        return self._format

    @property
    def device(self) -> str:
        """Where its planes are: "cpu", or like "cuda:0"."""
        return str(self._device)

    @property
    def nbytes(self) -> int:
        """The size of all its planes."""
        return sum(plane.nbytes for plane in self._planes.values())

    @property
    def prepacked(self) -> bool:
        """Whether it is in `prepack`'s private layout. If so, it shows no planes."""
        return "data" not in self._planes

    @property
    def data(self) -> Any:
        """The codes, as rows of bytes."""
        return self._plane("data")

    @property
    def scales(self) -> Any:
        """None where the scales are inside `data`."""
        return self._plane("scales")

    @property
    def zeros(self) -> Any:
        """The zero points, or DeepSpeed's minimums."""
        return self._plane("zeros")

    @property
    def tensor_scale(self) -> float | None:
        """NVFP4's scale for the whole tensor, if it has one."""
        plane = self._planes.get("tensor_scale")
        return None if plane is None else float(to_device(plane, "cpu").item())

    def to(self, device: str) -> Tensor:
        """The same tensor on a device: itself if it is there already, else a copy."""
        if _devices.parse(device) == self._device:
            return self
        if self.prepacked:
            raise Error("a prepacked tensor cannot move; move its source")
        planes = {name: to_device(plane, device) for name, plane in self._planes.items()}
        moved = wrap(self.format, self.shape, **planes)
        moved._origin, moved._source_dtype = self._origin, self._source_dtype
        return moved

    def _plane(self, name: str) -> Any:
        # A view, so that nobody can resize the array that the handle points into.
        return self._planes[name].view() if name in self._planes else None

    def __repr__(self) -> str:
        return f"lowbit.Tensor({self.format!r}, shape={self.shape}, prepacked={self.prepacked})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.prepacked:
            raise Error("a prepacked tensor lives in memory only; pickle or copy its source")
        planes: Mapping[str, Any] = self._planes
        return functools.partial(wrap, **planes), (self.format, self.shape)


def to_device(x: object, device: str) -> Any:
    """An array on a device, copied only if it is elsewhere. On the CPU it is a NumPy array."""
    array, target = _arrays.as_array("x", x), _devices.parse(device)
    if _arrays.device_of(array) == target:
        return array
    on_host = array.numpy() if isinstance(array, DeviceArray) else array
    return on_host if target == CPU else DeviceArray.copy_of(on_host, target)


def device_of(name: str, tensor: object) -> Device:
    handle_of(name, tensor)
    assert isinstance(tensor, Tensor)
    return tensor._device


def planes_of(tensor: Tensor) -> Mapping[str, Any]:
    return tensor._planes


def has_separate_rows(format: str) -> bool:
    """Whether each row has its own row in every plane. `format` is a full name."""
    planes = plane_specs(format, (256, 256), False).values()
    return all(shape[0] == 256 for _, shape in planes)


def has_tensor_scale(tensor: Tensor) -> bool:
    return tensor._has_tensor_scale


def handle_of(name: str, tensor: object) -> _abi.Handle:
    if not isinstance(tensor, Tensor):
        raise Error(f"{name} is a {type(tensor).__name__}, but must be a lowbit.Tensor")
    return tensor._handle


def as_input(name: str, tensor: Any) -> ctypes.c_void_p:
    """Its handle, for a call on the current stream that reads it."""
    if device_of(name, tensor) != CPU:
        for plane in tensor._planes.values():
            _arrays.will_read(plane)
    return handle_of(name, tensor).pointer


def as_output(name: str, tensor: Any) -> ctypes.c_void_p:
    """Its handle, for a call on the current stream that writes it."""
    if device_of(name, tensor) != CPU:
        for plane in tensor._planes.values():
            _arrays.will_write(plane)
    return handle_of(name, tensor).pointer


class _Layout:
    """The planes that a format gives a shape."""

    def __init__(self, format: str, shape: Sequence[int]) -> None:
        if not isinstance(format, str) or "\0" in format:
            raise Error(f"format is {format!r}, but must be a name such as 'int4:group=32'")
        if np.ndim(shape) != 1 or len(shape) != 2:
            raise Error(f"the shape is {shape}, but must be (rows, cols)")
        rows, cols = (_abi.integer("a size in the shape", size, 0, 2**63 - 1) for size in shape)
        self.shape = (rows, cols)
        self.handle = _parse(format)
        self.name: str = _abi.library.lowbit_format_name(self.handle.pointer).decode()
        self.planes: dict[str, _abi.Dense] = {}
        for name, role in _abi.PLANE_ROLES.items():
            plane = _abi.Dense()
            _abi.call("format_plane", self.handle.pointer, role, rows, cols, plane)
            if plane.dtype != 0:
                self.planes[name] = plane

    def tensor(self, matrices: Mapping[str, Buffer]) -> Tensor:
        devices = {_arrays.device_of(matrix) for matrix in matrices.values()} or {CPU}
        if len(devices) > 1:
            raise Error(
                f"the planes are on different devices: {', '.join(sorted(map(str, devices)))}"
            )
        (device,) = devices
        records = (_abi.Plane * len(matrices))()
        for record, (name, matrix) in zip(records, matrices.items(), strict=True):
            found = _arrays.dense(matrix)
            record.data, record.bytes, record.row_stride = found.data, found.bytes, found.row_stride
            record.role = _abi.PLANE_ROLES[name]
        desc = _abi.TensorDesc(
            format=self.handle.pointer,
            rows=self.shape[0],
            cols=self.shape[1],
            planes=records,
            plane_count=len(records),
            device=_devices.KINDS[device.kind],
            device_index=device.number,
            read_only=not all(matrix.flags.writeable for matrix in matrices.values()),
        )
        handle = _abi.Handle("tensor")
        _abi.call("tensor_create", desc, handle.pointer)
        planes = dict(matrices)
        if self.name.startswith("fp8") and self.name.endswith("row"):
            # FBGEMM and PyTorch keep rowwise scales as a vector.
            planes["scales"] = planes["scales"].reshape(self.shape[0])
        return Tensor(handle, self.name, self.shape, planes, "tensor_scale" in planes)

    def needed_planes(self, has_tensor_scale: bool) -> dict[str, _abi.Dense]:
        if has_tensor_scale and "tensor_scale" not in self.planes:
            raise Error(f"{self.name} has no tensor scale")
        return {
            name: plane
            for name, plane in self.planes.items()
            if has_tensor_scale or name != "tensor_scale"
        }

    def view_as_plane(self, name: str, source: object) -> Buffer:
        if name not in self.planes:
            raise Error(f"{self.name} has no {name} plane")
        array, plane = _arrays.as_array(name, source), self.planes[name]
        if array.dtype.hasobject or not array.dtype.isnative:
            raise Error(f"{name} has dtype {array.dtype}, which is not plain little-endian data")
        if array.nbytes != plane.bytes:
            raise Error(
                f"{name} has {array.nbytes} bytes, but {self.name} with shape {self.shape}"
                f" has {plane.bytes}",
                "LOWBIT_BUFFER_TOO_SMALL"
                if array.nbytes < plane.bytes
                else "LOWBIT_INVALID_ARGUMENT",
            )
        if array.flags.c_contiguous:
            rows = array.reshape(-1).view(np.uint8).reshape(plane.rows, plane.row_stride)
        else:
            rows = array.reshape(array.size, 1) if array.ndim == 1 else array
            if rows.ndim != 2 or rows.shape[0] != plane.rows or not _arrays.has_plain_rows(rows):
                raise Error(f"{name} cannot be used in place: its rows must each be contiguous")
        return rows.view(np.uint8).view(_arrays.NUMPY_DTYPES[plane.dtype])


@functools.lru_cache(maxsize=256)
def _parse(format: str) -> _abi.Handle:
    handle = _abi.Handle("format")
    _abi.call("format_parse", format.encode(errors="replace"), handle.pointer)
    return handle


def full_name(format: str, shape: Sequence[int]) -> str:
    """The name with every key spelled out, if the format can hold that shape."""
    return _Layout(format, shape).name


def plane_specs(
    format: str, shape: Sequence[int], has_tensor_scale: bool
) -> dict[str, tuple[str, tuple[int, int]]]:
    """Each plane's dtype, by name, and shape."""
    names = {code: dtype.name for code, dtype in _arrays.NUMPY_DTYPES.items()} | {
        _abi.BF16: "bfloat16"
    }
    planes = _Layout(format, shape).needed_planes(has_tensor_scale)
    return {name: (names[plane.dtype], (plane.rows, plane.cols)) for name, plane in planes.items()}


def destination(
    format: str | None,
    shape: Sequence[int],
    out: object,
    device: Device,
    has_tensor_scale: bool = False,
) -> Tensor:
    """The caller's `out`, checked against the format if one is named; else a new tensor."""
    if isinstance(out, Tensor):
        if format is not None and _Layout(format, out.shape).name != out.format:
            raise Error(f"the format is {format}, but out is {out.format}")
        return out
    if out is not None:
        raise Error(f"out is a {type(out).__name__}, but must be a lowbit.Tensor")
    if format is None:
        raise Error("a format is needed, such as 'int4:group=32'")
    layout = _Layout(format, shape)
    return layout.tensor(
        {
            name: _arrays.allocate(
                (plane.rows, plane.cols), _arrays.NUMPY_DTYPES[plane.dtype], device
            )
            for name, plane in layout.needed_planes(has_tensor_scale).items()
        }
    )


def wrap(
    format: str,
    shape: Sequence[int],
    data: object,
    scales: object = None,
    zeros: object = None,
    *,
    tensor_scale: object = None,
) -> Tensor:
    """Makes a tensor over bytes that are already quantized, with no copy.

    A plane may have any dtype and shape, so long as it has exactly the right number of bytes. It
    may be read-only, and may have gaps between its rows. None is an absent plane.
    `tensor_scale` is NVFP4's: a number, or an array of one float32.
    """
    layout = _Layout(format, shape)
    layout.needed_planes(tensor_scale is not None)
    if isinstance(tensor_scale, numbers.Real):
        device = _arrays.device_of(_arrays.as_array("data", data))
        with np.errstate(over="ignore"):
            tensor_scale = to_device(np.array([tensor_scale], np.float32), str(device))
    given = {"data": data, "scales": scales, "zeros": zeros, "tensor_scale": tensor_scale}
    return layout.tensor(
        {name: layout.view_as_plane(name, p) for name, p in given.items() if p is not None}
    )
