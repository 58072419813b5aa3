"""What importers share: taking a layer's tensors out of a model, and putting its weight back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from lowbit import _arrays, _tensor
from lowbit._abi import Error
from lowbit._arrays import Array
from lowbit._entries import Entry, Quantized
from lowbit._models.model import Model
from lowbit._safetensors import Spec

Settings = Mapping[str, Any]  # the checkpoint's quantization_config, or empty
Planes = Mapping[str, object]  # as lowbit.wrap takes them


class Layer:
    """The tensors whose names start with `stem`."""

    def __init__(self, model: Model, stem: str, layout: str) -> None:
        self.model = model
        self.stem = stem
        self.layout = layout

    def refusal(self, cause: str) -> Error:
        name = self.stem.rstrip("._") or "the weight"
        return Error(f"{name} cannot be read as {self.layout}: {cause}", "LOWBIT_UNSUPPORTED")

    def has(self, part: str, *dtypes: str) -> bool:
        entry = self.model.entries.get(self.stem + part)
        return entry is not None and (not dtypes or entry.kind.dtype in dtypes)

    def take(self, part: str, *dtypes: str, rank: int | None = None) -> Entry:
        entry = self.model.entries.pop(self.stem + part, None)
        if entry is None or not isinstance(entry.kind, Spec):
            raise self.refusal(f"it has no {part}")
        if dtypes and entry.kind.dtype not in dtypes:
            raise self.refusal(f"its {part} is {entry.kind.dtype}, not {' or '.join(dtypes)}")
        if rank is not None and (len(entry.kind.shape) != rank or 0 in entry.kind.shape):
            raise self.refusal(f"its {part} has the shape {list(entry.kind.shape)}")
        return entry

    def take_if_there(self, part: str, *dtypes: str) -> Entry | None:
        return self.take(part, *dtypes) if self.has(part) else None

    def check_shape(self, part: str, entry: Entry, *shape: int) -> None:
        if entry.kind.shape != shape:
            raise self.refusal(f"its {part} is {list(entry.kind.shape)}, but must be {list(shape)}")

    def give(
        self,
        name: str,
        format: str,
        shape: tuple[int, ...],
        planes: Callable[[], Planes],
        *,
        column_order: Array | None = None,
        has_tensor_scale: bool = False,
        is_transposed: bool = False,
    ) -> None:
        if self.has(name):
            raise self.refusal(f"it also has a plain {name}")
        if self.stem.removesuffix("weight") + "pre_quant_scale" in self.model.entries:
            raise self.refusal("its inputs need ModelOpt's pre_quant_scale")
        try:
            format = _tensor.full_name(format, (0, 0))
            kind = Quantized(format, shape, has_tensor_scale, self.model.dtype, is_transposed)
            kind.planes()
        except Error as cause:
            raise self.refusal(str(cause)) from None

        def read() -> _tensor.Tensor:
            return _tensor.wrap(format, kind.matrix_shape, **planes())

        self.model.entries[self.stem + name] = Entry(kind, read, column_order)
        self.model.layouts.add(self.layout)


def layers_with(model: Model, ending: str, layout: str) -> Iterator[Layer]:
    for name in list(model.entries):
        if name.endswith(ending):
            yield Layer(model, name.removesuffix(ending), layout)


def as_float32(entry: Entry) -> Array:
    """A byte stands for a power of two."""
    array = entry.array()
    if entry.kind.dtype in ("uint8", "float8_e8m0fnu"):
        exponents = array.view(np.uint8).astype(np.int32)
        powers = np.ldexp(np.float32(1), np.minimum(exponents, 254) - 127)
        return np.where(exponents == 255, np.float32(np.nan), powers)
    return _arrays.as_float32(array)
