"""One of a model's matrices, with what is known of its inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

import lowbit
from lowbit import _tensor
from lowbit._arrays import Array

Role = Literal["head", "table", "layer"]  # a table that is tied to the head is a head


@dataclass(frozen=True, eq=False)
class Moments:
    """Second moments of inputs: a Hessian H, or only its diagonal."""

    cols: int
    read: Callable[[], Array]


@dataclass(frozen=True)
class Inputs:
    moments: Moments
    # If known, rows with errors e add  sensitivity * sum(e H e') / 2  to a token's KL divergence.
    sensitivity: float | None = None
    is_guessed: bool = False  # from the weights of a norm
    has_unmeasured_outliers: bool = False  # a few inputs are far larger than `moments` says


@functools.lru_cache(maxsize=4)  # matrices that share an input are neighbours
def _option_for(moments: Moments) -> dict[str, object]:
    values = moments.read()
    return (
        {"importance": values} if values.ndim == 1 else {"hessian": lowbit.FactoredHessian(values)}
    )


def forget_factors() -> None:
    _option_for.cache_clear()


def quantize_rows(
    values: object, format: str, inputs: Inputs | None, **options: Any
) -> lowbit.Tensor:
    known = {} if inputs is None else _option_for(inputs.moments)
    if known and not ("importance" in known and "fp8" in format):
        options = {**options, **known, "search": None}
    return lowbit.quantize(values, format, **options)


def tensor_scale_for(format: str) -> str | None:
    """Weights are small for NVFP4's block scales, so it always gets a tensor scale."""
    return "auto" if format.startswith("nvfp4") else None


def why_not_shape(format: str, shape: tuple[int, ...]) -> str | None:
    try:
        _tensor.full_name(format, shape)
    except lowbit.Error as refusal:
        return str(refusal).rpartition(": ")[2]
    return None


def can_hold(format: str, shape: tuple[int, ...]) -> bool:
    return why_not_shape(format, shape) is None


@dataclass
class Matrix:
    name: str
    shape: tuple[int, int]  # outputs, of all its experts one after another, and inputs
    read: Callable[[], Array]
    role: Role = "layer"
    inputs: Sequence[Inputs] = field(default_factory=tuple)  # none, one, or one for each expert

    def parts(self, values: Array) -> Iterator[tuple[Array, Inputs | None]]:
        """Its rows, cut wherever their inputs change."""
        inputs: Sequence[Inputs | None] = self.inputs or [None]
        return zip(np.split(values, len(inputs)), inputs, strict=True)

    def quantize(self, format: str, **options: Any) -> lowbit.Tensor:
        values = self.read()
        if len(self.inputs) <= 1:
            return quantize_rows(values, format, next(iter(self.inputs), None), **options)
        if not _tensor.has_separate_rows(format) or options.get("tensor_scale") is not None:
            # The experts share scales, so they cannot be quantized one by one.
            return quantize_rows(values, format, _pooled(self.inputs), **options)
        experts = [
            _tensor.planes_of(quantize_rows(rows, format, inputs, **options))
            for rows, inputs in self.parts(values)
        ]
        planes = {name: np.concatenate([own[name] for own in experts]) for name in experts[0]}
        return lowbit.wrap(format, self.shape, **planes)


def _pooled(each: Sequence[Inputs]) -> Inputs:
    def read() -> Array:
        return functools.reduce(np.add, (inputs.moments.read() for inputs in each))

    return Inputs(Moments(each[0].moments.cols, read))
