"""Lets a quantized weight stand where a model expects a tensor.

Many models read a layer's `.weight` and never call the layer. PyTorch hands each function that is
given such an object to its `__torch_function__`. Products and lookups then use the packed bytes,
and anything else gets the decoded values, for that one call.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map

import lowbit

if TYPE_CHECKING:
    from lowbit.torch._weight import QuantizedWeight

_MATMULS = (torch.matmul, torch.mm, torch.Tensor.matmul, torch.Tensor.__matmul__)
_FLAGS = ("grad", "grad_fn", "itemsize", "layout", "requires_grad")


def _decoded(value: object) -> object:
    return value.dequantize() if isinstance(value, LikeTensor) else value


def _refuse_change(name: str) -> lowbit.Error:
    return lowbit.Error(f"{name} would change a quantized weight, which is frozen")


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    is_packed = isinstance(weight, LikeTensor) and weight.ndim == 2 and not weight.is_transposed
    if not is_packed or not isinstance(input, torch.Tensor):
        return NotImplemented
    return weight.owner.linear(input, bias)


def _embedding(
    input: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None, *_: Any, **__: Any
) -> Any:
    if max_norm is not None:
        raise _refuse_change("max_norm")
    return weight[input]


def _matmul(input: Any, other: Any) -> Any:
    return (
        _linear(input, other.T)
        if isinstance(other, LikeTensor) and other.ndim == 2
        else NotImplemented
    )


_ON_PACKED_BYTES: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    functional.embedding: _embedding,
    **dict.fromkeys(_MATMULS, _matmul),
}


class LikeTensor:
    shape: tuple[int, ...]
    is_transposed: bool

    @property
    def owner(self) -> QuantizedWeight:
        """What has the bytes."""
        return self  # type: ignore[return-value]

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _ON_PACKED_BYTES and kwargs.get("out") is None:
            result = _ON_PACKED_BYTES[function](*args, **kwargs)
            if result is not NotImplemented:
                return result
        name = function.__name__
        is_in_place = (name.endswith("_") and not name.endswith("__")) or name == "__setitem__"
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(kwargs.get("out"), LikeTensor) or (
            is_in_place and isinstance(target, LikeTensor)
        ):
            raise _refuse_change(name)
        return function(*tree_map(_decoded, args), **tree_map(_decoded, kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "data" or not hasattr(torch.Tensor, name):
            return super().__getattr__(name)  # type: ignore[misc]
        method = getattr(torch.Tensor, name)
        if callable(method) and name != "is_floating_point":
            return lambda *args, **kwargs: self.__torch_function__(
                method, (), (self, *args), kwargs
            )
        if name.startswith("is_") or name in _FLAGS:
            return getattr(self.owner.get_buffer("like"), name)
        return super().__getattr__(name)  # type: ignore[misc]

    def _matrices(self, numbers: torch.Tensor) -> torch.Tensor:
        """The values at those places of the first axis, which is not that of the inputs."""
        if self.ndim == 2:
            return self.owner.rows(numbers)
        outputs = self.owner.matrix_shape[0] // self.shape[0]
        values = self.owner.rows(numbers[..., None] * outputs + torch.arange(outputs).to(numbers))
        return values.mT if self.is_transposed else values

    def dequantize(self) -> torch.Tensor:
        """The values, in a new tensor."""
        if self.ndim == 2 and self.is_transposed:
            values: torch.Tensor = self.T.dequantize()
            return values.T
        return self._matrices(torch.arange(self.shape[0], device=self.owner.device))

    def __getitem__(self, index: Any) -> torch.Tensor:
        is_places = isinstance(index, torch.Tensor) and index.dtype in (torch.int32, torch.int64)
        if (self.ndim == 2 and self.is_transposed) or not (
            is_places or type(index) in (int, slice)
        ):
            return self.dequantize()[index]
        return self._matrices(torch.arange(self.shape[0], device=self.owner.device)[index])

    def __setitem__(self, index: object, value: object) -> None:
        raise _refuse_change("assigning to it")

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return torch.Size(self.shape) if dim is None else self.shape[dim]

    def numel(self) -> int:
        return math.prod(self.shape)

    def detach(self) -> Any:
        return self

    @property
    def T(self) -> Any:
        return _Transposed(self.owner) if self.ndim == 2 else self.dequantize().T

    @property
    def mT(self) -> Any:
        return self.T if self.ndim == 2 else self.dequantize().mT

    def t(self) -> Any:
        return self.T

    def float(self) -> Any:
        return self.to(torch.float32)

    def half(self) -> Any:
        return self.to(torch.float16)

    def bfloat16(self) -> Any:
        return self.to(torch.bfloat16)

    def type(self, dst_type: Any) -> Any:
        return self.to(dst_type)


def _on_values(operation: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return operation(*map(_decoded, operands[::-1] if is_reflected else operands))

    return method


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "pow",
    "matmul",
    "neg",
    "abs",
    "lt",
    "le",
    "gt",
    "ge",
):
    setattr(LikeTensor, f"__{_name}__", _on_values(getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    setattr(LikeTensor, f"__r{_name}__", _on_values(getattr(operator, _name), is_reflected=True))


class _NoMoreAttributes:
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a quantized weight's transpose has no attribute {name!r}")


class _Transposed(LikeTensor, _NoMoreAttributes):
    """`weight.T`, so that `x @ weight.T` decodes nothing."""

    def __init__(self, weight: QuantizedWeight) -> None:
        self._weight = weight
        self.shape = torch.Size(weight.shape[::-1])
        self.is_transposed = not weight.is_transposed
        self.dtype, self.device = weight.dtype, weight.device

    @property
    def owner(self) -> QuantizedWeight:
        return self._weight

    @property
    def T(self) -> Any:
        return self._weight

    def to(self, *args: Any, **kwargs: Any) -> Any:
        return self._weight.to(*args, **kwargs).T
