"""The second pass: each input's second moments, weighted by how much each token matters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

import lowbit
from lowbit._recipes.statistics import Record
from lowbit._safetensors import File, Spec
from lowbit.torch._calibration.gradients import Use
from lowbit.torch._calibration.watching import Call, watching

_TOKENS_AT_ONCE = 8192
# A token's |g|^2 comes from one draw, so it is noisy. This share of the weight is spread evenly.
_EVEN_SHARE = 0.25
# n tokens cannot show all of K inputs' correlations. So the diagonal is raised by this times K / n.
_SHRINKAGE = 0.5
# Each expert is also taken to have seen this many tokens, times K, like those of the whole layer.
_PRIOR_TOKENS = 0.25


class _Input:
    """One tensor that some weights are given."""

    def __init__(self, name: str, uses: Sequence[Use], tokens: int) -> None:
        first = uses[0]
        self.cols = first.cols
        self.names = [f"{name}/{expert}" for expert in range(first.experts)]
        self.weights: dict[int, torch.Tensor] = {}  # by window
        totals = []
        for use in uses:
            own = {window: squares / (tokens * use.rows) for window, squares in use.squares.items()}
            totals.append(sum(float(weights.sum()) for weights in own.values()))
            for window, weights in own.items():
                known = self.weights.setdefault(window, torch.zeros_like(weights))
                known += weights if known.shape == weights.shape else weights.mean()
        self.shares = [total / (sum(totals) or 1) for total in totals]
        self.samples = sum(len(weights) for weights in self.weights.values())
        self.mean_weight = sum(totals) / max(self.samples, 1)
        ids = list(first.ids.values())
        self.samples_of_experts = (
            torch.bincount(torch.cat(ids) + 1, minlength=first.experts + 1)[1:].tolist()
            if ids
            else [self.samples]
        )

    def weights_for(self, windows: range, count: int, device: torch.device) -> torch.Tensor:
        """All alike, for a layer that is not called once for all of a batch's tokens."""
        known = [self.weights[window] for window in windows if window in self.weights]
        if not known or sum(map(len, known)) != count:
            return torch.full((count,), self.mean_weight, device=device)
        return torch.cat(known) * (1 - _EVEN_SHARE) + self.mean_weight * _EVEN_SHARE


class Plan:
    """The file's contents, which are known before its Hessians are."""

    def __init__(self, uses: Mapping[str, Use], tokens: int) -> None:
        self.uses, self.tokens = uses, tokens
        self.inputs: dict[str, _Input] = {}  # by the first weight that is given each
        self.records: dict[str, Record] = {}
        for first in (name for name, use in uses.items() if use.shares_input_with is None):
            names = [first, *(name for name, use in uses.items() if use.shares_input_with == first)]
            own = self.inputs[first] = _Input(first, [uses[name] for name in names], tokens)
            for name, share in zip(names, own.shares, strict=True):
                share = share if uses[name].of_lookups is None else 1
                self.records[name] = Record(
                    own.names, [share] * len(own.names), uses[name].names[1:]
                )
        self.specs = {
            name: Spec("float32", (own.cols, own.cols))
            for own in self.inputs.values()
            for name in own.names
        }
        self._by_name = {name: self.records[key] for key, use in uses.items() for name in use.names}

    def add_name(self, known: str, other: str) -> None:
        if known in self._by_name and other not in self._by_name:
            self._by_name[known].other_names.append(other)


def _add(file: File, name: str, moments: torch.Tensor, samples: int) -> None:
    moments.diagonal().mul_(1 + min(_SHRINKAGE * len(moments) / max(samples, 1), 1))
    if not moments.isfinite().all():
        raise lowbit.Error(f"the inputs or gradients of {name} have a NaN or an Inf")
    file.fill(name, file.array(name) + moments.cpu().numpy())


def _moments(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    scaled = x * weights.sqrt()[:, None]
    return scaled.T @ scaled


def _add_experts(
    file: File, own: _Input, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor
) -> None:
    """x is [tokens, K], if the experts share it, or else [tokens, choices, K]."""
    weights = weights.view_as(ids)
    if x.ndim == 2:
        usual = _moments(x, weights.sum(1))
    else:
        usual = torch.eye(own.cols, device=x.device) * (x.square().mean(2) * weights).sum()
    usual *= _PRIOR_TOKENS * own.cols / own.samples
    for expert, name in enumerate(own.names):
        tokens, choices = (ids == expert).nonzero(as_tuple=True)
        rows = x[tokens] if x.ndim == 2 else x[tokens, choices]
        moments = _moments(rows, weights[tokens, choices]) + usual
        _add(file, name, moments, own.samples_of_experts[expert])


class _ReachedTheHead(Exception):
    """A batch's logits would take more memory than all else."""


@torch.no_grad()
def accumulate(
    model: Any, windows: torch.Tensor, plan: Plan, file: File, progress: Callable[[float], object]
) -> None:
    for name, use in plan.uses.items():
        if use.of_lookups is not None:
            moments = use.of_lookups / (plan.tokens * use.rows)
            _add(file, plan.records[name].hessians[0], moments, plan.tokens)
    head = getattr(model, "get_output_embeddings", lambda: None)()
    multiplied = sum(own.samples > 0 for own in plan.inputs.values())

    def watch(batch: range, call: Call) -> None:
        own = plan.inputs.get(call.places[0].key)
        if call.x is None or own is None:
            return
        x = call.x.float()
        count = x.numel() // own.cols if call.ids is None else call.ids.numel()
        weights = own.weights_for(batch, count, x.device)
        if call.ids is None:
            _add(file, own.names[0], _moments(x.reshape(count, own.cols), weights), own.samples)
        else:
            _add_experts(file, own, x, call.ids, weights)
        progress(len(batch) / len(windows) / multiplied)
        if any(place.module is head for place in call.places):
            raise _ReachedTheHead

    step = max(_TOKENS_AT_ONCE // windows.shape[1], 1)
    for first in range(0, len(windows), step):
        batch = range(first, min(first + step, len(windows)))
        with watching(model, functools.partial(watch, batch)), suppress(_ReachedTheHead):
            model(windows[first : first + step], use_cache=False)
