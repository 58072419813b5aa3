"""safetensors files, mapped and filled a tensor at a time.

The package reads and checks each header. It would copy every tensor in reading, so the bytes are
reached here: the format has them end to end, up to the end of the file. Its writer wants all the
tensors at once, and leaves a hidden file behind if the process is killed, so a new file's header is
written here too, and then read back through the package.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from lowbit._abi import Error
from lowbit._arrays import Array

try:
    import ml_dtypes
except ImportError:
    ml_dtypes = None  # type: ignore[assignment]

# For each of the header's codes, the name that the package and NumPy know it by, and its bits.
TYPES = {
    "BOOL": ("bool", 8),
    "C64": ("complex64", 64),
    **{f"I{bits}": (f"int{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    "BF16": ("bfloat16", 16),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8),
    "F8_E8M0": ("float8_e8m0fnu", 8),
    "F4": ("float4_e2m1fn", 4),
    "F6_E2M3": ("float6_e2m3fn", 6),
    "F6_E3M2": ("float6_e3m2fn", 6),
}
_BITS = dict(TYPES.values())
CODES = {name: code for code, (name, _) in TYPES.items()}


@dataclass(frozen=True)
class Spec:
    dtype: str  # by NumPy's name
    shape: tuple[int, ...]

    @classmethod
    def of(cls, name: str, array: Array, source: object = None) -> Spec:
        """`source` is what the array views. It knows a type that NumPy shows as plain integers."""
        own_name = str(getattr(source, "dtype", "")).rpartition(".")[2]
        if _BITS.get(own_name) == 8 * array.itemsize and array.dtype.kind == "u":
            return cls(own_name, array.shape)
        if own_name == "float4_e2m1fn_x2" and array.ndim > 0:
            return cls("float4_e2m1fn", (*array.shape[:-1], 2 * array.shape[-1]))
        if _BITS.get(array.dtype.name) != 8 * array.itemsize or not array.dtype.isnative:
            raise Error(f"{name} has dtype {array.dtype}, which safetensors does not hold")
        return cls(array.dtype.name, array.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * _BITS[self.dtype] // 8

    @property
    def is_under_a_byte(self) -> bool:
        return _BITS[self.dtype] < 8

    def view(self, raw: Array) -> Array:
        """A type that NumPy lacks comes as unsigned integers, unless ml_dtypes has it. Elements of
        under a byte stay a list of bytes."""
        if self.is_under_a_byte:
            return raw
        is_exotic = self.dtype == "bfloat16" or self.dtype.startswith("float8")
        stand_in = f"uint{_BITS[self.dtype]}"
        dtype = getattr(ml_dtypes, self.dtype, stand_in) if is_exotic else self.dtype
        return raw.view(dtype).reshape(self.shape)


def _package() -> ModuleType:
    try:
        import safetensors
    except ImportError:
        raise Error(
            "files need safetensors; install 'lowbit[files]'", "LOWBIT_UNSUPPORTED"
        ) from None
    return safetensors


def opening_of(path: Path) -> bytes:
    """A file's first bytes. Refuses what is no file of weights at all."""
    if path.exists() and not path.is_file():
        raise Error(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}")
    try:
        with path.open("rb") as file:
            opening = file.read(64)
    except OSError as refusal:
        raise Error(f"{path} cannot be read: {refusal.strerror}") from None
    if opening.startswith(b"version https://git-lfs"):
        raise Error(f"{path} is a Git LFS pointer, and not the weights; run `git lfs pull`")
    if not opening:
        raise Error(f"{path} is empty")
    return opening


def map_bytes(path: Path, offset: int, nbytes: int) -> Array:
    """Read-only. The pages count as the process's own only for as long as the array lives."""
    if nbytes == 0:
        return np.empty(0, np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r", offset, (nbytes,)))


class File:
    def __init__(self, path: Path) -> None:
        package = _package()
        opening_of(path)
        self.path = path
        self._whole: Array | None = None
        self.specs: dict[str, Spec] = {}
        try:
            with package.safe_open(path, "np") as file:
                self.metadata: dict[str, str] = file.metadata() or {}
                for name in file.offset_keys():
                    self.specs[name] = self._spec(name, file.get_slice(name))
        except package.SafetensorError as refusal:
            cause = str(refusal).removeprefix("Error while deserializing header: ")
            if "unknown variant" in cause:
                raise Error(f"{path} has the unknown type {cause.split('`')[1]}") from None
            raise Error(f"{path} is truncated, or is not a safetensors file: {cause}") from None
        self.offsets: dict[str, int] = {}
        offset = path.stat().st_size - sum(spec.nbytes for spec in self.specs.values())
        for name, spec in self.specs.items():
            self.offsets[name] = offset
            offset += spec.nbytes

    def _spec(self, name: str, entry: Any) -> Spec:
        if entry.get_dtype() not in TYPES:
            raise Error(f"{self.path}: {name} has the unknown type {entry.get_dtype()}")
        return Spec(TYPES[entry.get_dtype()][0], tuple(entry.get_shape()))

    @classmethod
    def create(cls, path: Path, specs: Mapping[str, Spec], metadata: Mapping[str, str]) -> File:
        """Fills an empty file with tensors of zeros, for `fill` to replace."""
        header: dict[str, object] = {"__metadata__": dict(metadata)}
        end = 0
        # The widest elements come first, so that every tensor is aligned.
        for name, spec in sorted(specs.items(), key=lambda item: -_BITS[item[1].dtype]):
            span = (end, end := end + spec.nbytes)
            header[name] = {"dtype": CODES[spec.dtype], "shape": spec.shape, "data_offsets": span}
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        with path.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(file.tell() + end)
        return cls(path)

    def fill(self, name: str, array: Array) -> None:
        raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if raw.nbytes != self.specs[name].nbytes:
            raise Error(f"{name} has {raw.nbytes} bytes, but room for {self.specs[name].nbytes}")
        with self.path.open("r+b") as file:
            file.seek(self.offsets[name])
            file.write(raw.data)

    def map_whole(self) -> None:
        """From now on, arrays share one map. Otherwise each has its own, which goes with it."""
        self._whole = map_bytes(self.path, 0, self.path.stat().st_size)

    def array(self, name: str) -> Array:
        spec, offset = self.specs[name], self.offsets[name]
        if self._whole is None:
            return spec.view(map_bytes(self.path, offset, spec.nbytes))
        return spec.view(self._whole[offset : offset + spec.nbytes])
