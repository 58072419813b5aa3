"""A GGUF file's config and tensors, as transformers has them."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig
from transformers.modeling_gguf_pytorch_utils import (
    TENSOR_PROCESSORS,
    TensorProcessor,
    get_gguf_hf_weights_map,
)

import lowbit
from lowbit._arrays import Array
from lowbit._entries import Entry, Quantized
from lowbit._models.model import Model
from lowbit._models.rows import RowNumbers
from lowbit._safetensors import Spec
from lowbit.torch._transformers.loading import tensor_of

# transformers converts these by other rules than its processors', which alone are used here.
_OTHERWISE_CONVERTED = ("qwen35", "qwen35moe")


def _architecture(source: Model) -> str:
    assert source.gguf is not None
    return source.gguf.architecture


def config_of(source: Model) -> Any:
    refusal = f"transformers cannot make a model of {source.files[0]}, a {_architecture(source)}"
    if _architecture(source) in _OTHERWISE_CONVERTED:
        raise lowbit.Error(refusal, "LOWBIT_UNSUPPORTED")
    try:
        config = AutoConfig.from_pretrained(source.folder, gguf_file=source.files[0].name)
    except (LookupError, ValueError) as cause:
        raise lowbit.Error(f"{refusal}: {cause}", "LOWBIT_UNSUPPORTED") from None
    config.tie_word_embeddings = "output.weight" not in source.entries  # it saw only one part
    return config


def _plain(values: Array) -> Entry:
    return Entry(Spec.of("", values), values.view)


def entries_of(source: Model, model_class: Any, config: Any) -> dict[str, Entry]:
    """transformers' own processors rename the tensors, and undo llama.cpp's rearrangements."""
    processor = TENSOR_PROCESSORS.get(_architecture(source), TensorProcessor)(config.to_dict())
    with torch.device("meta"):
        names = get_gguf_hf_weights_map(model_class(copy.deepcopy(config)), processor)

    numbers = RowNumbers()
    results: dict[str, Any] = {}
    for name, entry in source.entries.items():
        is_packed = isinstance(entry.kind, Quantized) and len(entry.kind.shape) > 1
        weights = numbers.stand_in_for(entry) if is_packed else tensor_of(entry).float().numpy()
        # For some, it writes to `results` by itself, and gives no name.
        result = processor.process(
            weights=weights,
            name=name,
            tensor_key_mapping=names,
            parsed_parameters={"tensors": results, "config": config.to_dict()},
        )
        if result.name in names:
            results[names[result.name]] = result.weights
        elif result.name is not None:
            raise lowbit.Error(
                f"transformers has no place for {name} of {source.files[0]}", "LOWBIT_UNSUPPORTED"
            )

    entries = {}
    for name, result in results.items():
        values = np.asarray(result)
        arranged = numbers.entry_for(values) if values.dtype == np.int64 else _plain(values)
        if arranged is None:
            raise lowbit.Error(
                f"{name} is made of tensors of different types", "LOWBIT_UNSUPPORTED"
            )
        entries[name] = arranged
    return entries
