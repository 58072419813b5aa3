"""A file's tensors, described without being read."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowbit import _quantize, _tensor
from lowbit._arrays import Array
from lowbit._safetensors import Spec
from lowbit._tensor import Tensor

FLOATS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Quantized:
    """A quantized tensor of any rank. It is stored as one matrix, with a row for each output."""

    format: str
    shape: tuple[int, ...]  # of its values, as the model has them
    has_tensor_scale: bool = False
    dtype: str = "float32"  # that its values had
    is_transposed: bool = False  # the model has them as [..., inputs, outputs]

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """With the inputs last."""
        return (*self.shape[:-2], *self.shape[:-3:-1]) if self.is_transposed else self.shape

    @property
    def matrix_shape(self) -> tuple[int, int]:
        *leading, cols = self.stored_shape
        return math.prod(leading), cols

    def planes(self) -> dict[str, Spec]:
        specs = _tensor.plane_specs(self.format, self.matrix_shape, self.has_tensor_scale)
        return {plane: Spec(*spec) for plane, spec in specs.items()}

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for spec in self.planes().values())


@dataclass(frozen=True)
class Entry:
    """A tensor of either kind. `read` gives an array, or a quantized one's matrix."""

    kind: Spec | Quantized
    read: Callable[[], Array | Tensor]
    # If the matrix has the inputs in another order: for each of its columns, which input that is.
    column_order: Array | None = None

    def array(self) -> Array:
        stored = self.read()
        assert not isinstance(stored, Tensor)
        return stored

    def matrix(self) -> Tensor:
        stored = self.read()
        assert isinstance(stored, Tensor)
        return stored

    def values(self, dtype: str = "float32") -> Array:
        """As the model has them. `dtype` is only for a quantized tensor."""
        if isinstance(self.kind, Spec):
            return self.array()
        values: Array = _quantize.dequantize(self.matrix(), dtype)
        if self.column_order is not None:
            values = values[:, np.argsort(self.column_order)]
        values = values.reshape(self.kind.stored_shape)
        return values.swapaxes(-1, -2) if self.kind.is_transposed else values
