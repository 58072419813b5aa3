"""lowbit as one of transformers' quantizers. Where that package is missing, or is older than its
version 5, the rest of lowbit.torch works without it."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
from collections.abc import Iterable
from typing import Any

from torch import nn

import lowbit
from lowbit._matmul import Activations

_IS_AVAILABLE = (
    importlib.util.find_spec("transformers") is not None
    and int(importlib.metadata.version("transformers").partition(".")[0]) >= 5
)
if _IS_AVAILABLE:
    from lowbit.torch._transformers import loading, opening, quantizer  # which registers it


def adopt(model: nn.Module, activations: Activations | None) -> None:
    """Teaches any of transformers' models in `model` about their quantized weights."""
    if _IS_AVAILABLE:
        quantizer.adopt(model, quantizer.LowbitConfig(activations))


def parameter_names(model: nn.Module, checkpoint_names: Iterable[str]) -> dict[str, str]:
    """The parameter that each of a checkpoint's tensors is loaded into."""
    names = list(checkpoint_names)
    targets = loading.targets_of(model, names) if names else {}
    return {name: target for name, (target, _) in targets.items()}


def from_pretrained(
    path_or_hub_name: str | os.PathLike[str],
    *,
    activations: Activations | None = None,
    gguf_file: str | None = None,
    **kwargs: Any,
) -> Any:
    """Loads a quantized model, lowbit's or another tool's, with its weights still packed.

    The model is a folder, a GGUF file, or a hub repository, of which `gguf_file` may name one file.
    `activations` is as in `quantize_`. The other arguments are those of transformers' own
    `from_pretrained`, such as `dtype` and `revision`. A checkpoint that lacks a weight is refused.
    """
    if not _IS_AVAILABLE:
        message = "from_pretrained needs transformers 5; install 'lowbit[transformers]'"
        raise lowbit.Error(message, "LOWBIT_UNSUPPORTED")
    return opening.open_pretrained(os.fspath(path_or_hub_name), activations, gguf_file, kwargs)
