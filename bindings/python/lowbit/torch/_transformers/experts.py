"""The forward of a mixture of experts, through grouped_matmul."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from lowbit.torch._weight import QuantizedWeight

NAME = "lowbit"


# (module, weight's name, x, ids) to y. x is [tokens, K] or [tokens, choices, K], and y is
# [tokens, choices, N].
Project = Callable[[Any, str, torch.Tensor, torch.Tensor], torch.Tensor]


def project(module: Any, name: str, x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    bias = getattr(module, f"{name}_bias") if module.has_bias else None
    weight = getattr(module, name)
    if isinstance(weight, QuantizedWeight):
        return weight.grouped_linear(x, ids, bias)
    # In floats: the format could not hold this one of the two, or it is being calibrated.
    order = ids.flatten().argsort(stable=True)
    rows = x.flatten(0, 1)[order] if x.ndim == 3 else x[order // ids.shape[1]]
    counts = torch.bincount(ids.flatten() + 1, minlength=len(weight) + 1)
    skipped, *parts = torch.split(rows, counts.tolist())
    matrices = weight.mT if module.is_transposed else weight
    products = [
        torch.nn.functional.linear(own, matrices[expert], None if bias is None else bias[expert])
        for expert, own in enumerate(parts)
    ]
    y = torch.cat([skipped.new_zeros((len(skipped), matrices.shape[1])), *products])
    return y[order.argsort()].unflatten(0, ids.shape)  # type: ignore[no-any-return,no-untyped-call]


def forward(
    project: Project,
    self: Any,
    hidden_states: torch.Tensor,
    top_k_index: torch.Tensor,
    top_k_weights: torch.Tensor,
) -> torch.Tensor:
    # An index that is the number of experts means none of them.
    ids = top_k_index.masked_fill(top_k_index == self.down_proj.shape[0], -1)
    inner = project(self, "gate_up_proj" if self.has_gate else "up_proj", hidden_states, ids)
    inner = (self._apply_gate if self.has_gate else self.act_fn)(inner.flatten(0, 1))
    outputs = project(self, "down_proj", inner.unflatten(0, ids.shape), ids)
    if self.has_post_expert_norm:
        normed = self._apply_post_expert_norm(outputs.flatten(0, 1), ids.flatten().clamp(min=0))
        outputs = normed.view_as(outputs) * (ids >= 0).unsqueeze(-1)
    return (outputs * top_k_weights.unsqueeze(-1)).sum(1).to(hidden_states.dtype)


def forward_with(project: Project) -> Callable[..., torch.Tensor]:
    """Each class has its own names for the three arguments, in the same order."""
    return lambda self, *args, **kwargs: forward(project, self, *args, *kwargs.values())


ALL_EXPERTS_FUNCTIONS.register(NAME, forward_with(project))
