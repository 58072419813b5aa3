"""Seeing each use that a model makes of a matrix that could be quantized."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from lowbit.torch import _layers


@dataclass(frozen=True)
class Call:
    places: list[_layers.Place]  # all of the weight's
    x: torch.Tensor | None  # [..., K]; None for a lookup
    ids: torch.Tensor | None = None  # for experts, [tokens, choices]


# It is called before the layer, and gives a function that is called with the layer's output.
Watcher = Callable[[Call], Callable[[torch.Tensor], object] | None]


def _watch_layer(
    stack: ExitStack, watcher: Watcher, places: list[_layers.Place], place: _layers.Place
) -> None:
    waiting = []

    def before(_module: Any, args: Any, kwargs: Any) -> None:
        x = next(iter((*args, *kwargs.values()))) if place.multiplies else None
        waiting.append(watcher(Call(places, x)))

    def after(_module: Any, _args: Any, y: Any) -> None:
        if (then := waiting.pop()) and isinstance(y, torch.Tensor):
            then(y)

    stack.enter_context(place.module.register_forward_pre_hook(before, with_kwargs=True))
    stack.enter_context(place.module.register_forward_hook(after))


def _watch_experts(
    stack: ExitStack, watcher: Watcher, module: Any, by_name: dict[str, list[_layers.Place]]
) -> None:
    from lowbit.torch._transformers import experts

    def project(own: Any, name: str, x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        then = watcher(Call(by_name[name], x, ids))
        y = experts.project(own, name, x, ids)
        if then:
            then(y)
        return y

    module.forward = functools.partial(experts.forward_with(project), module)
    stack.callback(delattr, module, "forward")


@contextmanager
def watching(model: Any, watcher: Watcher) -> Iterator[None]:
    with ExitStack() as stack:
        experts: dict[Any, dict[str, list[_layers.Place]]] = {}
        for places in filter(_layers.can_be_quantized, _layers.places_of(model)):
            for place in {place.module: place for place in places}.values():
                if _layers.is_experts(place.module):
                    experts.setdefault(place.module, {})[place.name] = places
                else:
                    _watch_layer(stack, watcher, places, place)
        for module, by_name in experts.items():
            _watch_experts(stack, watcher, module, by_name)
        yield
