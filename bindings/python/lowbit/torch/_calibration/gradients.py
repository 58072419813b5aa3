"""The first pass: how much each token's output of each matrix matters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

import lowbit
from lowbit.torch._calibration.watching import Call, watching


@dataclass
class Use:
    """What was seen of one weight."""

    names: list[str]
    experts: int
    rows: int  # of one expert
    cols: int
    shares_input_with: str | None = None  # a weight that was given the very same tensor before it
    # By window: |g|^2 for each token, or each of its choices of expert, and those experts.
    squares: dict[int, torch.Tensor] = field(default_factory=dict)
    ids: dict[int, torch.Tensor] = field(default_factory=dict)
    # A table's errors reach the model as they are, so its Hessian is the sum of g'g.
    of_lookups: torch.Tensor | None = None


def _new_use(call: Call) -> Use:
    first = call.places[0]
    *experts, rows, cols = (first.parameter.mT if first.is_transposed else first.parameter).shape
    return Use([place.key for place in call.places], sum(experts) or 1, rows, cols)


class _Gradients:
    def __init__(self) -> None:
        self.uses: dict[str, Use] = {}
        # These two are of the window at hand, with an entry for each call.
        self._squares: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._ids: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._last: tuple[torch.Tensor | None, str] = (None, "")

    def __call__(self, call: Call) -> Callable[[torch.Tensor], object]:
        name = call.places[0].key
        is_new = name not in self.uses
        use = self.uses[name] = _new_use(call) if is_new else self.uses[name]
        if call.x is not None and call.ids is None:
            if call.x is not self._last[0]:
                self._last = (call.x, name)
            elif is_new:
                use.shares_input_with = self._last[1]

        is_lookup, ids = call.x is None, call.ids  # so that x need not be kept

        def record(gradient: torch.Tensor) -> None:
            g = gradient.reshape(-1, gradient.shape[-1]).float()
            if is_lookup:
                use.of_lookups = (
                    g.T @ g if use.of_lookups is None else use.of_lookups.addmm_(g.T, g)
                )
                return
            # Backwards, a weight's calls come last first.
            self._squares[name].insert(0, g.square().sum(1))
            if ids is not None:
                self._ids[name].insert(0, ids.flatten())

        return lambda y: (y if y.requires_grad else y.requires_grad_()).register_hook(record)  # type: ignore[no-untyped-call]

    def end_window(self, window: int) -> None:
        """They are copied now, since small blocks that stayed among the backward pass's large ones
        would make the heap grow with every window."""
        for name, calls in self._squares.items():
            self.uses[name].squares[window] = torch.cat(calls)
        for name, calls in self._ids.items():
            self.uses[name].ids[window] = torch.cat(calls)
        self._squares.clear()
        self._ids.clear()
        self._last = (None, "")


def _run_both_ways(model: Any, window: torch.Tensor, random: torch.Generator) -> None:
    logits = model(window[None], use_cache=False).logits[0].float()
    probabilities = logits.detach().softmax(-1)
    if not probabilities.isfinite().all():
        raise lowbit.Error("the model gives a NaN or an Inf")
    draws = torch.rand((len(logits), 1), generator=random, device=logits.device)
    drawn = torch.searchsorted(probabilities.cumsum(-1), draws).clamp(max=logits.shape[1] - 1)
    # The gradient of minus the log probability of the tokens that were drawn.
    logits.backward(probabilities.scatter_add_(1, drawn, -torch.ones_like(draws)))


def measure(
    model: Any, windows: torch.Tensor, progress: Callable[[float], object]
) -> dict[str, Use]:
    gradients = _Gradients()
    random = torch.Generator(windows.device).manual_seed(0)
    with watching(model, gradients), torch.enable_grad():
        for number, window in enumerate(windows):
            _run_both_ways(model, window, random)
            gradients.end_window(number)
            progress(1 / len(windows))
    return gradients.uses
