"""torch.nn's Linear, Embedding and EmbeddingBag, over quantized weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

import lowbit
from lowbit._matmul import Activations, usual_activations
from lowbit.torch import _lookups
from lowbit.torch._weight import QuantizedWeight, is_watched


def _as_weight(weight: lowbit.Tensor | QuantizedWeight, prepack: bool) -> QuantizedWeight:
    return weight if isinstance(weight, QuantizedWeight) else QuantizedWeight(weight, prepack)


class Linear(torch.nn.Module):
    """x @ weight.T + bias, with `activations` as in `lowbit.matmul`. A bare Tensor is prepacked.

    With `activations=None` they are the fastest for the weights, on whichever device those are.
    """

    # What None last stood for. An older pickle has no such attribute, and keeps its activations.
    _chosen_activations: Activations | None = None

    def __init__(
        self,
        weight: lowbit.Tensor | QuantizedWeight,
        bias: torch.Tensor | None = None,
        activations: Activations | None = "float",
    ) -> None:
        super().__init__()
        self.weight = _as_weight(weight, prepack=True)
        self.out_features, self.in_features = self.weight.shape
        is_bare = bias is not None and not isinstance(bias, torch.nn.Parameter)
        parameter: Any = torch.nn.Parameter(bias, requires_grad=False) if is_bare else bias  # type: ignore[arg-type]
        self.register_parameter("bias", parameter)
        self.activations = activations or self._usual_activations()
        self._chosen_activations = None if activations else self.activations

    def _usual_activations(self) -> Activations:
        return usual_activations(getattr(self.weight, "format", ""), self.weight.device.type)

    def _follow_device(self) -> None:
        if self.activations == self._chosen_activations:  # else they are the user's choice
            self.activations = self._chosen_activations = self._usual_activations()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._follow_device()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._follow_device()  # torch.load's map_location may have changed it

    def forward(self, x: Any = None, *, input: Any = None) -> torch.Tensor:
        """`input` is torch.nn's name for x."""
        x = input if x is None else x
        # Not as attributes, which torch.nn.Module finds only after a search has failed.
        weight: Any = self._modules.get("weight")
        bias = self._parameters["bias"]
        if weight is None:  # it was replaced by a parameter, as when it is tied to a new table
            return torch.nn.functional.linear(x, self.get_parameter("weight"), bias)
        y: torch.Tensor = weight.linear(x, bias, self.activations)
        return y

    def extra_repr(self) -> str:
        return f"bias={self.bias is not None}, activations={self.activations}"


class Embedding(torch.nn.Module):
    """Rows of the weights, in the module's dtype. Index -1 gives zeros."""

    def __init__(
        self, weight: lowbit.Tensor | QuantizedWeight, padding_idx: int | None = None
    ) -> None:
        super().__init__()
        self.weight = _as_weight(weight, prepack=False)
        self.num_embeddings, self.embedding_dim = self.weight.shape
        self.padding_idx = padding_idx  # as in torch.nn, it does not change a lookup

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.weight.rows(input)


class EmbeddingBag(torch.nn.Module):
    """Pooled rows of the weights, with torch.nn.EmbeddingBag's arguments and defaults."""

    def __init__(
        self,
        weight: lowbit.Tensor | QuantizedWeight,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__()
        if mode not in ("sum", "mean", "max"):
            raise lowbit.Error(f"mode is {mode!r}, but must be one of sum, mean, max")
        self.weight = _as_weight(weight, prepack=False)
        self.num_embeddings, self.embedding_dim = self.weight.shape
        self.mode = mode
        self.include_last_offset = include_last_offset
        from_end = padding_idx is not None and padding_idx < 0
        self.padding_idx = self.num_embeddings + (padding_idx or 0) if from_end else padding_idx

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if input.ndim != (2 if offsets is None else 1):
            raise lowbit.Error("input must be a list with offsets, or a matrix of bags without")
        has_last = self.include_last_offset and offsets is not None
        if offsets is None:
            offsets = torch.arange(input.shape[0], device=input.device) * input.shape[1]
        weights = per_sample_weights
        if weights is not None and weights.requires_grad and torch.is_grad_enabled():
            raise lowbit.Error("per_sample_weights wants a gradient, which lowbit cannot give")
        table: Any = self._modules["weight"]  # as in Linear
        given = (input, offsets, weights, self.mode, has_last, self.padding_idx, table.dtype)
        if not is_watched(input):
            return _lookups.embedding_bag(*given, table.q)
        bags: torch.Tensor = torch.ops.lowbit.embedding_bag(*given, *table.arguments())
        return bags

    def extra_repr(self) -> str:
        return f"mode={self.mode}"
