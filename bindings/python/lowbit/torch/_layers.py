"""Which of a model's parameters can be quantized, and putting a quantized weight in one's place."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

import lowbit
from lowbit._matmul import Activations
from lowbit.torch._modules import Embedding, EmbeddingBag, Linear
from lowbit.torch._weight import QuantizedWeight

# They hand their layers' weights to one fused operator, which would decode them for each call.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer)
_EXPERT_WEIGHTS = ("gate_up_proj", "up_proj", "down_proj")


def is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weights are [in, out]. By name, so as to import nothing."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def is_experts(module: nn.Module) -> bool:
    """One of transformers' that lets its forward be chosen. It gives them all these attributes."""
    return all(
        hasattr(module, name) for name in ("has_gate", "is_transposed", "config", "down_proj")
    )


@dataclass(frozen=True)
class Place:
    """Where a model has a parameter. A tied one has several."""

    path: str  # of the module
    module: Any
    name: str
    is_in_fused_layer: bool

    @property
    def key(self) -> str:
        return f"{self.path}.{self.name}".lstrip(".")

    @property
    def parameter(self) -> torch.Tensor:
        parameter: torch.Tensor = self.module._parameters[self.name]
        return parameter

    @property
    def multiplies(self) -> bool:
        return not isinstance(self.module, nn.Embedding | nn.EmbeddingBag)

    @property
    def is_transposed(self) -> bool:
        return is_conv1d(self.module) or (is_experts(self.module) and self.module.is_transposed)

    @property
    def can_be_quantized(self) -> bool:
        module = self.module
        if is_experts(module):
            return self.name in _EXPERT_WEIGHTS and self.parameter.ndim == 3
        if self.name != "weight" or self.parameter.ndim != 2 or self.is_in_fused_layer:
            return False
        if isinstance(module, nn.Embedding) or type(module) is nn.EmbeddingBag:
            return module.max_norm is None  # which would change the weights
        return isinstance(module, nn.Linear) or is_conv1d(module)


def places_of(model: nn.Module) -> list[list[Place]]:
    """For each parameter of floats with two axes or more."""
    modules = list(model.named_modules(remove_duplicate=False))
    fused = tuple(f"{path}." if path else "" for path, m in modules if isinstance(m, _FUSED))
    places: dict[int, list[Place]] = defaultdict(list)
    for path, module in modules:
        for name, parameter in module._parameters.items():
            is_lazy = isinstance(parameter, nn.UninitializedParameter)
            if (
                parameter is not None
                and not is_lazy
                and parameter.ndim >= 2
                and parameter.is_floating_point()
            ):
                places[id(parameter)].append(
                    Place(path, module, name, f"{path}.".startswith(fused))
                )
    return list(places.values())


def can_be_quantized(places: list[Place]) -> bool:
    return all(p.can_be_quantized for p in places) and len({p.is_transposed for p in places}) == 1


def weight_for(
    places: list[Place], q: lowbit.Tensor, prepack: bool, activations: Activations | None
) -> QuantizedWeight:
    """`q` has a row for each of the parameter's outputs."""
    first = places[0]
    weight = QuantizedWeight(q, prepack and any(place.multiplies for place in places))
    weight.activations = activations
    weight.is_transposed_in_files = first.is_transposed
    if is_experts(first.module):
        weight.shape, weight.is_transposed = first.parameter.shape, first.is_transposed
    converted: QuantizedWeight = weight.to(first.parameter.dtype)
    return converted


def _replacement(module: Any, weight: QuantizedWeight) -> nn.Module | None:
    """None for a class whose forward may do more than torch.nn's, and which is therefore kept."""
    new: nn.Module
    if type(module) is nn.Linear or is_conv1d(module):
        new = Linear(weight, module.bias, weight.activations)
    elif type(module) is nn.Embedding:
        new = Embedding(weight, module.padding_idx)
    elif type(module) is nn.EmbeddingBag:
        new = EmbeddingBag(weight, module.mode, module.include_last_offset, module.padding_idx)
    else:
        return None
    # Its hooks, its mode, and whatever else its user has put on it.
    for name, value in vars(module).items():
        if name in ("_parameters", "_modules"):
            vars(new)[name].update({key: part for key, part in value.items() if key != "weight"})
        elif name not in vars(new) or name.startswith("_") or name == "training":
            vars(new)[name] = value
    if "forward" in vars(new):  # accelerate's wrapper, which would call the old layer
        raise lowbit.Error("a layer whose forward was replaced on the instance cannot be quantized")
    return new


def prepare(places: list[Place], weight: QuantizedWeight) -> dict[nn.Module, nn.Module | None]:
    """Each module's replacement. It may refuse, and changes nothing."""
    return {place.module: _replacement(place.module, weight) for place in places}


def install(
    model: nn.Module,
    places: list[Place],
    weight: QuantizedWeight,
    replacements: Mapping[nn.Module, nn.Module | None],
) -> None:
    for place in places:
        if (replacement := replacements[place.module]) is not None:
            model.set_submodule(place.path, replacement)
        else:
            place.module._parameters.pop(place.name, None)
            place.module._modules[place.name] = weight


def weights_of(model: nn.Module) -> dict[QuantizedWeight, list[str]]:
    """With all the names of each."""
    names = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, QuantizedWeight):
            names[module].append(name)
    return names


def bytes_of(model: nn.Module) -> int:
    return sum(p.nbytes for p in model.parameters()) + sum(w.q.nbytes for w in weights_of(model))


def warn_of_floats(model: nn.Module, reasons: Mapping[str, Iterable[Place]]) -> None:
    """Names the parameters that stay in floats, under each reason."""
    total = max(bytes_of(model), 1)
    for reason, places in reasons.items():
        parameters = {place.key: place.parameter for place in places}
        share = sum(parameter.nbytes for parameter in parameters.values()) / total
        listed = ", ".join(f"{key} {list(value.shape)}" for key, value in parameters.items())
        message = f"{share:.1%} of the model's bytes stay in floats, since {reason} {listed}"
        warnings.warn(message, stacklevel=3)
