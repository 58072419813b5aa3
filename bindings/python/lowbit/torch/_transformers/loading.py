"""Putting a checkpoint's quantized tensors into a model that transformers is loading.

transformers loads the floats. The parameters that are quantized have stand-ins of one value, which
are hidden from its loader and replaced when it has finished. So their floats are never made.
"""

from __future__ import annotations

import copy
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

import lowbit
from lowbit._entries import Entry, Quantized
from lowbit._matmul import Activations
from lowbit._models.rows import RowNumbers
from lowbit.torch import _layers


def tensor_of(entry: Entry) -> torch.Tensor:
    """A copy of its values."""
    values = np.array(entry.values())
    dtype = "float32" if isinstance(entry.kind, Quantized) else entry.kind.dtype
    as_bytes = torch.from_numpy(values.reshape(-1).view(np.uint8))
    return as_bytes.view(getattr(torch, dtype)).reshape(values.shape)


def _convert(
    model: Any, target: str, converter: Any, sources: Mapping[str, tuple[str, torch.Tensor]]
) -> dict[str, torch.Tensor]:
    """Each source has the converter's pattern that it matched."""
    converter = copy.deepcopy(converter)
    for name, (pattern, tensor) in sources.items():
        converter.add_tensor(target, name, pattern, tensor)
    results = converter.convert(target, model=model, config=model.config)
    return {name: value[0] if isinstance(value, list) else value for name, value in results.items()}


def _arranged(
    model: Any, target: str, converter: Any, sources: Mapping[str, tuple[str, Entry]]
) -> dict[str, Entry | torch.Tensor]:
    """Still packed if the converter only moves rows, and otherwise decoded."""
    if all(isinstance(entry.kind, Quantized) for _, entry in sources.values()):
        numbers = RowNumbers()
        stand_ins = {
            name: (pattern, torch.from_numpy(numbers.stand_in_for(entry)))
            for name, (pattern, entry) in sources.items()
        }
        try:
            results = _convert(model, target, converter, stand_ins)
        except RuntimeError:  # it needs the columns
            results = {}
        packed = {name: numbers.entry_for(rows.numpy()) for name, rows in results.items()}
        fitting: dict[str, Entry | torch.Tensor] = {
            name: entry
            for name, entry in packed.items()
            if entry is not None and entry.kind.shape == model.get_parameter(name).shape
        }
        if packed and len(fitting) == len(packed):
            return fitting
    floats = {name: (pattern, tensor_of(entry)) for name, (pattern, entry) in sources.items()}
    return dict(_convert(model, target, converter, floats))


def _converters_of(model: Any) -> list[Any]:
    return [
        each for each in get_model_conversion_mapping(model) if isinstance(each, WeightConverter)
    ]


def targets_of(model: Any, names: Iterable[str]) -> dict[str, tuple[str, str | None]]:
    """For each of a checkpoint's names, its parameter, and the pattern of any converter of it."""
    transforms = get_model_conversion_mapping(model)
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    converters, state = _converters_of(model), model.state_dict()
    targets = {}
    for name in sorted(names, key=dot_natural_key):
        target, pattern = rename_source_key(
            name, renamings, converters, model.base_model_prefix, state
        )
        if target in state or name in state:
            targets[name] = (target, pattern) if target in state else (name, None)
    return targets


def _by_parameter(model: Any, entries: Mapping[str, Entry]) -> dict[str, Entry | torch.Tensor]:
    """What the quantized entries become, under the model's own names."""
    converters = _converters_of(model)
    found: dict[str, Entry | torch.Tensor] = {}
    to_convert: dict[str, dict[str, tuple[str, Entry]]] = defaultdict(dict)
    for name, (target, pattern) in targets_of(model, entries).items():
        if pattern is not None:
            to_convert[target][name] = (pattern, entries[name])
        elif isinstance(entries[name].kind, Quantized):
            found[target] = entries[name]
    for target, sources in to_convert.items():
        if any(isinstance(entry.kind, Quantized) for _, entry in sources.values()):
            first_pattern, _ = next(iter(sources.values()))
            converter = next(each for each in converters if first_pattern in each.source_patterns)
            found |= _arranged(model, target, converter, sources)
    return found


def _stand_in(model: Any, name: str, device: Any) -> None:
    """transformers asks the first parameter for the model's device, so none may stay on meta."""
    like = model.get_parameter_or_buffer(name)
    one_value = torch.zeros((), dtype=like.dtype, device=device)
    path, _, own_name = name.rpartition(".")
    setattr(model.get_submodule(path), own_name, torch.nn.Parameter(one_value.expand(like.shape)))


def _hide(names: set[str], _model: Any, state: dict[str, Any], *_: Any) -> None:
    for name in names:
        state.pop(name, None)


class Loading:
    """Make it before transformers loads the floats, and call `finish` after."""

    def __init__(self, model: Any, entries: Mapping[str, Entry], device: Any) -> None:
        self.device = device
        self.found = _by_parameter(model, entries)
        for name, source in self.found.items():
            shape = source.kind.shape if isinstance(source, Entry) else source.shape
            expected = model.get_parameter_or_buffer(name).shape
            if shape != expected:
                raise lowbit.Error(
                    f"{name} is {list(shape)}, but the config makes it {list(expected)}"
                )
            _stand_in(model, name, device)
        self._tie(model)

        for name in self.hidden:
            model.get_parameter_or_buffer(name)._is_hf_initialized = True
        self._hook = model.register_state_dict_post_hook(functools.partial(_hide, self.hidden))
        ignored = (r"/(data|scales|zeros|tensor_scale|column_order)$", *map(re.escape, self.hidden))
        known = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*known, *ignored}

    def _tie(self, model: Any) -> None:
        """A head that the checkpoint has quantized on its own is no longer tied."""
        self.hidden = set(self.found)
        tied = model.all_tied_weights_keys
        for target, source in list(tied.items()):
            if target in self.found:
                del tied[target]
                model.config.tie_word_embeddings = False
            elif source in self.found:
                self.hidden.add(target)
                path, _, name = target.rpartition(".")
                setattr(model.get_submodule(path), name, model.get_parameter(source))

    def finish(self, model: Any, activations: Activations | None) -> None:
        self._hook.remove()
        by_name = {p.key: places for places in _layers.places_of(model) for p in places}
        floats = []

        # While one is prepacked it is in memory twice, so the largest go first.
        def size_of(name: str) -> int:
            return int(model.get_parameter_or_buffer(name).numel())

        for name in sorted(self.found, key=size_of, reverse=True):
            source, places = self.found.pop(name), by_name.get(name)
            if places and isinstance(source, Entry) and _fits(source, places):
                weight = _layers.weight_for(places, source.matrix(), True, activations)
                if source.column_order is not None:
                    weight.column_order = torch.from_numpy(source.column_order)
                weight = weight.to(self.device)
                _layers.install(model, places, weight, _layers.prepare(places, weight))
                continue
            values = tensor_of(source) if isinstance(source, Entry) else source
            dtype = model.get_parameter_or_buffer(name).dtype
            parameter = torch.nn.Parameter(values.to(self.device, dtype))
            for key in [place.key for place in places] if places else [name]:
                path, _, own_name = key.rpartition(".")
                setattr(model.get_submodule(path), own_name, parameter)
            floats += (places or [])[:1]
        if floats:
            _layers.warn_of_floats(
                model, {"no quantized layer can use the stored bytes of": floats}
            )


def _fits(entry: Entry, places: list[_layers.Place]) -> bool:
    assert isinstance(entry.kind, Quantized)
    return _layers.can_be_quantized(places) and entry.kind.is_transposed == places[0].is_transposed
