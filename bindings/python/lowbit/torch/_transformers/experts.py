"""The forward of a mixture of experts, through grouped_matmul."""

from __future__ import annotations

from typing import Any

import torch
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from lowbit.torch._weight import QuantizedWeight

NAME = "lowbit"


def _project(module: Any, name: str, x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """x is [tokens, K] or [tokens, choices, K], and the result is [tokens, choices, N]."""
    bias = getattr(module, f"{name}_bias") if module.has_bias else None
    weight = getattr(module, name)
    if isinstance(weight, QuantizedWeight):
        return weight.grouped_linear(x, ids, bias)
    # The format could not hold this one of the two.
    x = x if x.ndim == 3 else x.unsqueeze(1).expand(-1, ids.shape[1], -1)
    y = x.new_zeros((*ids.shape, weight.shape[2 if module.is_transposed else 1]))
    for expert in set(ids[ids >= 0].tolist()):
        own = x[ids == expert] @ (weight[expert] if module.is_transposed else weight[expert].T)
        y[ids == expert] = own if bias is None else own + bias[expert]
    return y


def forward(
    self: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    # An index that is the number of experts means none of them.
    ids = top_k_index.masked_fill(top_k_index == self.down_proj.shape[0], -1)
    inner = _project(self, "gate_up_proj" if self.has_gate else "up_proj", hidden_states, ids)
    inner = (self._apply_gate if self.has_gate else self.act_fn)(inner.flatten(0, 1))
    outputs = _project(self, "down_proj", inner.unflatten(0, ids.shape), ids)
    if self.has_post_expert_norm:
        normed = self._apply_post_expert_norm(outputs.flatten(0, 1), ids.flatten().clamp(min=0))
        outputs = normed.view_as(outputs) * (ids >= 0).unsqueeze(-1)
    return (outputs * top_k_weights.unsqueeze(-1)).sum(1).to(hidden_states.dtype)


def forward_by_any_names(self: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Each class has its own names for the three, in the same order."""
    return forward(self, *args, *kwargs.values())


ALL_EXPERTS_FUNCTIONS.register(NAME, forward_by_any_names)
