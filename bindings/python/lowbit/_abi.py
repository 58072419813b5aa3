"""lowbit.h in ctypes: its structs, its functions, and its errors as exceptions."""

from __future__ import annotations

import ctypes
import operator
import sys
from collections.abc import Callable, Mapping
from ctypes import (
    POINTER,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any, ClassVar

F32, F16, BF16, I32, I64, U8, I8 = range(1, 8)
PLANE_ROLES = {"data": 1, "scales": 2, "zeros": 3, "tensor_scale": 4}


class Error(Exception):
    """A refusal. The message names the cause.

    `status` is the C status's name, such as "LOWBIT_OUT_OF_RANGE". `position` is the first bad row
    or place in an index list, where there is one.
    """

    def __init__(
        self, message: str, status: str = "LOWBIT_INVALID_ARGUMENT", position: int | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.position = position


class ErrorRecord(ctypes.Structure):
    _fields_ = (
        ("status", c_int32),
        ("reserved", c_int32),
        ("position", c_int64),
        ("message", c_char * 496),
    )


class Dense(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("bytes", c_uint64),
        ("rows", c_int64),
        ("cols", c_int64),
        ("row_stride", c_int64),
        ("dtype", c_int32),
        ("reserved", c_int32),
    )


class Plane(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("bytes", c_uint64),
        ("row_stride", c_int64),
        ("role", c_int32),
        ("reserved", c_int32),
    )


class Growable(ctypes.Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[Any] = (("struct_size", c_uint64),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


class ContextDesc(Growable):
    _fields_ = (
        ("device", c_int32),
        ("device_index", c_int32),
        ("threads", c_int32),
        ("reserved", c_int32),
        ("max_isa", c_char_p),
        ("tuning_table", c_char_p),
        ("tuning_table_bytes", c_uint64),
        ("module_path", c_char_p),
    )


class TensorDesc(Growable):
    _fields_ = (
        ("format", c_void_p),
        ("rows", c_int64),
        ("cols", c_int64),
        ("planes", POINTER(Plane)),
        ("plane_count", c_int32),
        ("read_only", c_int32),
        ("device", c_int32),
        ("device_index", c_int32),
    )


class Exec(Growable):
    _fields_ = (
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_uint64),
        ("parallel_for", c_void_p),
        ("parallel_for_user", c_void_p),
        ("threads", c_int32),
        ("slice_index", c_int32),
        ("slice_count", c_int32),
        ("reserved", c_int32),
        ("kernel", c_char_p),
    )


class Plan(Growable):
    _fields_ = (
        ("kernel", c_char_p),
        ("workspace_bytes", c_uint64),
        ("output_bytes", c_uint64),
        ("estimated_ns", c_double),
        ("is_tuned", c_int32),
        ("reserved", c_int32),
    )


class QuantizeArgs(Growable):
    _fields_ = (
        ("x", Dense),
        ("out", c_void_p),
        ("rows", Dense),
        ("exec", POINTER(Exec)),
        ("rounding", c_int32),
        ("recipe", c_int32),
        ("seed", c_uint64),
        ("scale_ub", c_float),
        ("search", c_int32),
        ("tensor_scale", c_float),
        ("reserved", c_int32),
        ("importance", Dense),
        ("hessian_factor", c_void_p),
        ("hessian_factor_bytes", c_uint64),
    )


class FactorHessianArgs(Growable):
    _fields_ = (
        ("hessian", Dense),
        ("factor", c_void_p),
        ("factor_bytes", c_uint64),
        ("exec", POINTER(Exec)),
    )


class DequantizeArgs(Growable):
    _fields_ = (("tensor", c_void_p), ("out", Dense), ("exec", POINTER(Exec)))


class ConvertArgs(Growable):
    _fields_ = (
        ("tensor", c_void_p),
        ("out", c_void_p),
        ("exec", POINTER(Exec)),
        ("requantize", c_int32),
        ("search", c_int32),
    )


class EmbeddingArgs(Growable):
    _fields_ = (
        ("table", c_void_p),
        ("indices", Dense),
        ("out", Dense),
        ("exec", POINTER(Exec)),
        ("packed_out", c_void_p),
        ("skipped", Dense),
        ("bad_indices", c_int32),
        ("reserved", c_int32),
    )


class Feature(ctypes.Structure):
    _fields_ = (
        ("table", c_void_p),
        ("remap", Dense),
        ("padding_idx", c_int64),
        ("has_padding_idx", c_int32),
        ("reserved", c_int32),
    )


class EmbeddingBagArgs(Growable):
    _fields_ = (
        ("features", POINTER(Feature)),
        ("feature_count", c_int64),
        ("indices", Dense),
        ("offsets", Dense),
        ("weights", Dense),
        ("out", Dense),
        ("exec", POINTER(Exec)),
        ("packed_out", c_void_p),
        ("skipped", Dense),
        ("bad_indices", c_int32),
        ("pooling", c_int32),
        ("omit_last_offset", c_int32),
        ("reserved", c_int32),
        ("table_set", c_void_p),
    )


class MatmulArgs(Growable):
    _fields_ = (
        ("x", Dense),
        ("x_quantized", c_void_p),
        ("weights", c_void_p),
        ("bias", Dense),
        ("out", Dense),
        ("exec", POINTER(Exec)),
        ("activations", c_int32),
        ("scale_ub", c_float),
        ("batch_invariant", c_int32),
        ("reserved", c_int32),
    )


class GroupedMatmulArgs(Growable):
    _fields_ = (
        ("x", Dense),
        ("ids", Dense),
        ("experts", POINTER(c_void_p)),
        ("stacked", c_void_p),
        ("expert_count", c_int64),
        ("bias", Dense),
        ("out", Dense),
        ("exec", POINTER(Exec)),
        ("activations", c_int32),
        ("scale_ub", c_float),
        ("batch_invariant", c_int32),
        ("reserved", c_int32),
    )


class PrepackArgs(Growable):
    _fields_ = (
        ("tensor", c_void_p),
        ("buffer", c_void_p),
        ("buffer_bytes", c_uint64),
        ("exec", POINTER(Exec)),
    )


Report = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_int64, c_char_p)


class SelftestArgs(Growable):
    _fields_ = (("kernels", c_char_p), ("report", Report), ("user", c_void_p))


OPERATIONS: dict[type[Growable], str] = {
    QuantizeArgs: "quantize",
    DequantizeArgs: "dequantize",
    FactorHessianArgs: "factor_hessian",
    ConvertArgs: "convert",
    EmbeddingArgs: "embedding",
    EmbeddingBagArgs: "embedding_bag",
    MatmulArgs: "matmul",
    GroupedMatmulArgs: "grouped_matmul",
    PrepackArgs: "prepack",
}


def _load() -> ctypes.CDLL:
    name = "liblowbit.dylib" if sys.platform == "darwin" else "liblowbit.so"
    loaded = ctypes.CDLL(str(Path(__file__).with_name(name)))

    def declare(function: str, result: Any, *parameters: Any) -> None:
        pointer = getattr(loaded, f"lowbit_{function}")
        pointer.restype, pointer.argtypes = result, parameters

    def declare_fallible(function: str, *parameters: Any) -> None:
        declare(function, c_int32, *parameters, POINTER(ErrorRecord))

    new_handle = POINTER(c_void_p)
    declare("version", c_char_p)
    declare("status_name", c_char_p, c_int32)
    declare("known_format_name", c_char_p, c_int64)
    declare("context_threads", c_int32, c_void_p)
    declare("context_device_name", c_char_p, c_void_p)
    declare("context_kernel_name", c_char_p, c_void_p, c_int64)
    declare("format_name", c_char_p, c_void_p)
    for noun in ("context", "format", "tensor", "table_set"):
        declare(f"{noun}_destroy", None, c_void_p)
    declare_fallible("context_create", POINTER(ContextDesc), new_handle)
    declare_fallible("device_count", POINTER(ContextDesc), POINTER(c_int32))
    declare_fallible("copy", c_void_p, c_void_p, c_void_p, c_uint64, c_void_p)
    declare_fallible("synchronize", c_void_p, c_void_p)
    declare_fallible("stream_synchronize", c_void_p, c_void_p)
    declare_fallible("alloc_async", c_void_p, c_uint64, c_void_p, new_handle)
    declare_fallible("free_async", c_void_p, c_void_p, c_void_p)
    declare_fallible("wait_for_device", c_void_p)
    declare_fallible("stream_capture_id", c_void_p, c_void_p, POINTER(c_uint64))
    declare_fallible("event_record", c_void_p, c_void_p, new_handle)
    declare_fallible("stream_wait_event", c_void_p, c_void_p, c_void_p)
    declare_fallible("event_is_done", c_void_p, c_void_p, POINTER(c_int32))
    declare("event_destroy", None, c_void_p, c_void_p)
    declare_fallible("selftest", c_void_p, POINTER(SelftestArgs))
    declare_fallible("format_parse", c_char_p, new_handle)
    declare_fallible("format_plane", c_void_p, c_int32, c_int64, c_int64, POINTER(Dense))
    declare_fallible("tensor_create", POINTER(TensorDesc), new_handle)
    declare_fallible("table_set_create", c_void_p, POINTER(Feature), c_int64, new_handle)
    for args, operation in OPERATIONS.items():
        results = [new_handle] if args is PrepackArgs else []
        declare_fallible(operation, c_void_p, POINTER(args), *results)
        declare_fallible(f"{operation}_query", c_void_p, POINTER(args), POINTER(Plan))
    return loaded


library = _load()


def call(function: str, *arguments: object) -> None:
    """Calls lowbit_<function> with an error record last, and raises what it reports."""
    record = ErrorRecord()
    status = getattr(library, f"lowbit_{function}")(*arguments, record)
    if status != 0:
        raise Error(
            record.message.decode(errors="replace"),
            library.lowbit_status_name(status).decode(),
            record.position if record.position >= 0 else None,
        )


class Handle:
    """Owns one of the library's objects. `pointer` starts null, for a C function to fill."""

    def __init__(self, noun: str) -> None:
        self.pointer = c_void_p()
        self._destroy: Callable[[c_void_p], None] = getattr(library, f"lowbit_{noun}_destroy")

    def __del__(self) -> None:
        self._destroy(self.pointer)


def integer(name: str, value: Any, low: int, high: int) -> int:
    """Checks a number's range, since ctypes would silently wrap it."""
    try:
        number = operator.index(value)
    except TypeError:
        raise Error(f"{name} is {value!r}, but must be an integer") from None
    if not low <= number <= high:
        raise Error(f"{name} is {number}, but must be from {low} to {high}")
    return number


def constant(name: str, word: object, constants: Mapping[str, int]) -> int:
    """The C constant for an option's word, or 0 (the default) for None."""
    if word is None:
        return 0
    if not isinstance(word, str) or word not in constants:
        raise Error(f"{name} is {word!r}, but must be one of {', '.join(constants)}")
    return constants[word]
