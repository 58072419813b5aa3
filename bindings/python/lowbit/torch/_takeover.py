"""Taking over the tables that PyTorch or FBGEMM has quantized already, with the same values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.ao.nn import quantized

import lowbit
from lowbit.torch import _fbgemm
from lowbit.torch._modules import Embedding, EmbeddingBag
from lowbit.torch._table_batched import TableBatchedEmbeddingBags


def _table_of(module: Any) -> lowbit.Tensor:
    """PyTorch hides its fused rows, and shows only their codes, scales and zero points."""
    weight = module.weight()
    rows, cols = weight.shape
    bits, dtype = (4, torch.float16) if weight.dtype == torch.quint4x2 else (8, torch.float32)
    stored = torch.empty(0, dtype=torch.uint8).set_(weight.untyped_storage())
    scales = weight.q_per_channel_scales().float()
    pairs = torch.stack([scales, -weight.q_per_channel_zero_points() * scales], 1).to(dtype)
    data = torch.hstack([stored[: rows * cols * bits // 8].view(rows, -1), pairs.view(torch.uint8)])
    return lowbit.wrap(f"fbgemm:bits={bits}", (rows, cols), data)


def _replacement(module: Any) -> nn.Module | None:
    if type(module) is quantized.Embedding:
        return Embedding(_table_of(module))
    if type(module) is quantized.EmbeddingBag and not module.pruned_weights:
        # PyTorch's module always sums, whatever its `mode` says.
        return QuantizedBag(_table_of(module), "sum", module.include_last_offset)
    return (
        TableBatchedEmbeddingBags.from_fbgemm(module) if _fbgemm.is_table_batched(module) else None
    )


class QuantizedBag(EmbeddingBag):
    """With the names that PyTorch's quantized module has for its arguments."""

    def forward(
        self,
        indices: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
        compressed_indices_mapping: torch.Tensor | None = None,  # only for pruned weights
    ) -> torch.Tensor:
        return super().forward(indices, offsets, per_sample_weights)


def _children(model: nn.Module) -> Iterator[tuple[str, Any, Callable[[nn.Module], None]]]:
    """Each with its path, and a function that replaces it. TorchRec keeps some in plain lists."""
    for path, owner in model.named_modules():
        for name, child in owner._modules.items():
            yield f"{path}.{name}".lstrip("."), child, functools.partial(owner.add_module, name)
        for name, members in vars(owner).items():
            for i, child in enumerate(members if isinstance(members, list) else ()):
                if isinstance(child, nn.Module):
                    yield (
                        f"{path}.{name}.{i}".lstrip("."),
                        child,
                        functools.partial(members.__setitem__, i),
                    )


@dataclass
class Takeover:
    """It changes nothing until `apply`."""

    changes: list[Callable[[], None]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # of what is left

    def apply(self) -> None:
        for change in self.changes:
            change()


def plan(model: nn.Module, filter_fn: Callable[[nn.Module, str], bool] | None) -> Takeover:
    takeover = Takeover()
    replacements: dict[nn.Module, nn.Module | None] = {}
    for path, child, replace in _children(model):
        is_theirs = isinstance(child, quantized.Embedding) or _fbgemm.is_table_batched(child)
        if not is_theirs or (filter_fn is not None and not filter_fn(child, path)):
            continue
        if _fbgemm.is_table_batched(child) and (reason := _fbgemm.why_not(child)):
            takeover.notes.append(f"{path} stays FBGEMM's, since {reason}")
            continue
        if child not in replacements:
            replacements[child] = _replacement(child)
        if (replacement := replacements[child]) is None:
            takeover.notes.append(f"{path} stays PyTorch's, since it is pruned, or is a subclass")
        else:
            takeover.changes.append(functools.partial(replace, replacement.train(child.training)))
    return takeover
