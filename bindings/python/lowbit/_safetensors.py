"""safetensors files, mapped and filled a tensor at a time.

The package reads and writes the headers. It would copy every tensor in reading, and want them all
at once in writing, so the bytes are reached here: the format has them end to end, up to the end of
the file.
"""

from __future__ import annotations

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
}
_BITS = dict(TYPES.values())


@dataclass(frozen=True)
class Spec:
    dtype: str  # by NumPy's name
    shape: tuple[int, ...]

    @classmethod
    def of(cls, name: str, array: Array) -> Spec:
        if array.dtype.name not in _BITS or not array.dtype.isnative:
            raise Error(f"{name} has dtype {array.dtype}, which safetensors does not hold")
        return cls(array.dtype.name, array.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * _BITS[self.dtype] // 8

    def view(self, raw: Array) -> Array:
        """A type that NumPy lacks comes as unsigned integers, unless ml_dtypes has it."""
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
    if not hasattr(safetensors, "TensorSpec"):
        raise Error("files need safetensors 0.8 or later", "LOWBIT_UNSUPPORTED")
    return safetensors


def opening_of(path: Path) -> bytes:
    """A file's first bytes. Refuses what is no file of weights at all."""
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
        """Writes tensors of zeros, for `fill` to replace."""
        package = _package()
        # Pages of zeros that are only read take no memory.
        zeros = np.zeros(max((spec.nbytes for spec in specs.values()), default=0), np.uint8)
        blanks = {
            name: package.TensorSpec(
                dtype=spec.dtype, shape=spec.shape, data_ptr=zeros.ctypes.data, data_len=spec.nbytes
            )
            for name, spec in specs.items()
        }
        mode = path.stat().st_mode
        try:
            package.serialize_file(blanks, path, dict(metadata))
        except package.SafetensorError as refusal:
            raise OSError(f"the output cannot be written: {refusal}") from None
        path.chmod(mode)  # the package makes a file that only its owner can read
        return cls(path)

    def fill(self, name: str, array: Array) -> None:
        raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if raw.nbytes != self.specs[name].nbytes:
            raise Error(f"{name} has {raw.nbytes} bytes, but room for {self.specs[name].nbytes}")
        with self.path.open("r+b") as file:
            file.seek(self.offsets[name])
            file.write(raw.data)

    def array(self, name: str, whole: Array | None = None) -> Array:
        """From `whole`, a map of the file, or else with a map of its own."""
        spec, offset = self.specs[name], self.offsets[name]
        if whole is None:
            return spec.view(map_bytes(self.path, offset, spec.nbytes))
        return spec.view(whole[offset : offset + spec.nbytes])
