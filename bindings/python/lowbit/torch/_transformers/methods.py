"""Replacements for those of PreTrainedModel's methods that take every weight for a parameter."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoTokenizer
from transformers.utils import cached_file

import lowbit
from lowbit import _tensor
from lowbit.torch import _layers
from lowbit.torch._modules import Embedding, Linear
from lowbit.torch._weight import QuantizedWeight


def get_memory_footprint(model: Any, return_buffers: bool = True) -> int:
    floats: int = type(model).get_memory_footprint(model, return_buffers)
    return floats + sum(weight.q.nbytes for weight in _layers.weights_of(model))


def num_parameters(
    model: Any, only_trainable: bool = False, exclude_embeddings: bool = False
) -> int:
    count: int = type(model).num_parameters(model, only_trainable, exclude_embeddings)
    tables = (m.weight for m in model.modules() if isinstance(m, Embedding | nn.Embedding))
    excluded = set(tables) if exclude_embeddings else set()
    frozen = sum(w.numel() for w in _layers.weights_of(model) if w not in excluded)
    return count if only_trainable else count + frozen


def get_parameter_or_buffer(model: Any, target: str) -> Any:
    """tie_weights() finds its weights with this."""
    found = functools.reduce(
        lambda owner, name: getattr(owner, name, None), target.split("."), model
    )
    if isinstance(found, QuantizedWeight):
        return found
    return type(model).get_parameter_or_buffer(model, target)


def _in_floats(layer: Any, parameter: nn.Parameter) -> nn.Module:
    with torch.device("meta"):
        if isinstance(layer, Linear):
            bias, layer = layer.bias, nn.Linear(layer.in_features, layer.out_features)
            layer.bias = bias
        elif isinstance(layer, Embedding):
            layer = nn.Embedding(layer.num_embeddings, layer.embedding_dim, layer.padding_idx)
    layer.weight = parameter
    return layer  # type: ignore[no-any-return]


def resize_token_embeddings(model: Any, *args: Any, **kwargs: Any) -> Any:
    """The tables are resized as floats. Their older rows then get their own bytes back, if a row
    has its own, since rounding them again could change them."""
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    resized = {getattr(layer, "weight", None) for layer in ends}
    older = {w: names for w, names in _layers.weights_of(model).items() if w in resized}
    for weight, names in older.items():
        parameter = nn.Parameter(weight.dequantize(), requires_grad=False)
        for path in (name.rpartition(".")[0] for name in names):
            model.set_submodule(path, _in_floats(model.get_submodule(path), parameter))
    type(model).resize_token_embeddings(model, *args, **kwargs)

    by_name = {name: weight for weight, names in older.items() for name in names}
    for places in _layers.places_of(model):
        if (old := by_name.get(places[0].key)) is None:
            continue
        source, values = old.unpacked().to("cpu"), places[0].parameter.detach()
        q = lowbit.quantize(values.cpu(), old.format, tensor_scale=source.tensor_scale)
        kept = min(len(values), len(old))
        for name in ("data", "scales", "zeros"):
            new_plane, old_plane = getattr(q, name), getattr(source, name)
            if (
                new_plane is None
                or old.column_order is not None
                or not _tensor.has_separate_rows(old.format)
            ):
                continue
            new_plane[:kept] = old_plane[:kept]
        weight = _layers.weight_for(places, q, old.prepacked, old.activations).to(values.device)
        _layers.install(model, places, weight, _layers.prepare(places, weight))
    return model.get_input_embeddings()


def save_pretrained(model: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
    """It also saves the tokenizer of the place that the model came from, unless one is there."""
    type(model).save_pretrained(model, save_directory, *args, **kwargs)
    source, gguf_file = model.name_or_path, model.hf_quantizer.gguf_file
    if not source or Path(save_directory, "tokenizer_config.json").exists():
        return
    quietly = {
        f"_raise_exceptions_for_{cause}": False
        for cause in ("missing_entries", "connection_errors", "gated_repo")
    }
    names = ("tokenizer_config.json", "tokenizer.json")
    try:
        has_one = gguf_file or any(cached_file(source, name, **quietly) for name in names)
    except OSError:  # the folder is gone
        return
    if has_one:
        AutoTokenizer.from_pretrained(source, gguf_file=gguf_file).save_pretrained(save_directory)


def attach(model: nn.Module) -> None:
    """Partial functions, since those are copied and pickled with the model."""
    for method in (
        get_memory_footprint,
        get_parameter_or_buffer,
        num_parameters,
        resize_token_embeddings,
        save_pretrained,
    ):
        vars(model)[method.__name__] = functools.partial(method, model)
