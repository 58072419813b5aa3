"""Arrays in a GPU's memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lowbit import _abi, _context, _dlpack, _streams
from lowbit._abi import Error
from lowbit._device_memory import DeviceMemory, OwnMemory
from lowbit._devices import Device


class DeviceArray:
    """An array on a GPU. Hand it to `torch.from_dlpack` or the like, or fetch it with `numpy()`."""

    def __init__(
        self, layout: NDArray[Any], device: Device, memory: DeviceMemory | None = None
    ) -> None:
        # NumPy keeps the shape, strides and owner. Its address is the device's, so nothing may ever
        # read it, print it or copy it.
        self._layout = layout
        self._device = device
        self._memory = memory or DeviceMemory(device)

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: DTypeLike, device: Device) -> DeviceArray:
        kind = np.dtype(dtype)
        memory = OwnMemory(device, math.prod(shape) * kind.itemsize)
        raw = _dlpack.array_at(memory, memory.address, shape, None, f"=u{kind.itemsize}")
        return cls(raw.view(kind), device, memory)

    @classmethod
    def copy_of(cls, array: NDArray[Any], device: Device) -> DeviceArray:
        if array.dtype.hasobject or array.itemsize not in (1, 2, 4, 8):
            raise Error(f"an array of {array.dtype} cannot go on a GPU")
        source, target = np.asarray(array, order="C"), cls.empty(array.shape, array.dtype, device)
        target._copy(target._address, source.ctypes.data, source.nbytes)
        target._memory.forget_uses()  # the copy has waited for the only one
        return target

    @property
    def device(self) -> str:
        return str(self._device)

    @property
    def address(self) -> int:
        """Where it starts. Work that is given this must itself wait for the array's stream."""
        self._memory.is_shared = True
        return self._address

    @property
    def _address(self) -> int:
        return int(self._layout.ctypes.data)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    def __getattr__(self, name: str) -> Any:
        if name in ("ndim", "size", "nbytes", "itemsize", "strides", "flags"):
            return getattr(self._layout, name)
        raise AttributeError(name)

    def reshape(self, *shape: int) -> DeviceArray:
        """Never copies, so it refuses an array with gaps unless only axes of length 1 change."""
        if not self.flags.c_contiguous and [n for n in shape if n != 1] != [
            n for n in self.shape if n != 1
        ]:
            raise Error(f"a GPU array with strides {self.strides} must be made contiguous first")
        return DeviceArray(self._layout.reshape(shape), self._device, self._memory)

    def view(self, dtype: DTypeLike | None = None) -> DeviceArray:
        layout = self._layout.view(self.dtype if dtype is None else dtype)
        return DeviceArray(layout, self._device, self._memory)

    def numpy(self) -> NDArray[Any]:
        """A copy in the host's memory.

        It waits for the current stream and for the work that wrote the array, and raises what their
        kernels met.
        """
        if min(self.strides, default=0) < 0:
            raise Error("a GPU array with negative strides cannot be fetched")
        self._memory.synchronize()
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        span = np.empty(last + self.itemsize if self.size else 0, np.uint8)
        self._copy(span.ctypes.data, self._address, span.nbytes)
        return np.ndarray(self.shape, self.dtype, span, 0, self.strides if self.size else None)

    def _copy(self, to: int, source: int, size: int) -> None:
        context = _context.current(self._device)
        _abi.call("copy", context.pointer, to, source, size, _streams.current().address)

    def __array__(self, *_: object, **__: object) -> NDArray[Any]:
        raise TypeError(f"this array is on {self.device}; fetch it with .numpy()")

    def __reduce__(self) -> tuple[Any, ...]:
        from lowbit import to_device  # which is defined after this

        return to_device, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"lowbit.DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.DEVICE_TYPES[self._device.kind], self._device.number

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray is only shared where it lies")
        if stream != -1:  # which asks for no wait
            self._memory.order_before(_dlpack.stream_address(stream, self._device))
        self._memory.is_shared = True
        return _dlpack.export(self._layout, self._device, max_version)
