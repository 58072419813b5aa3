"""What `calibrate` and `compare --text` share: a model that runs, and a text for it."""

from __future__ import annotations

import argparse
import importlib.util
from pathlib import Path
from typing import Any

import lowbit
from lowbit._arrays import Array
from lowbit._models.model import Model
from lowbit._recipes import texts


def load(source: Model, text: Path, options: argparse.Namespace) -> tuple[Any, Array]:
    """The model in f32, and the text's windows."""
    content = texts.read_text(text)  # first, so that a bad path costs no waiting
    for package in ("torch", "transformers"):
        if importlib.util.find_spec(package) is None:
            raise lowbit.Error(f"running a model needs {package}; install 'lowbit[transformers]'")
    import torch
    import transformers

    from lowbit.torch import from_pretrained

    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call,unused-ignore]
    gguf_file = None if source.gguf is None else source.files[0].name
    model = from_pretrained(
        options.model,
        gguf_file=options.file,
        revision=options.revision,
        dtype=torch.float32,
        activations="float",
    )
    if not model.can_generate() or model.config.is_encoder_decoder:
        raise lowbit.Error(
            f"{options.model} is a {type(model).__name__}, and not a causal language model"
        )
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder, gguf_file=gguf_file)
    except (OSError, TypeError, ValueError) as cause:
        raise lowbit.Error(
            f"{options.model} has no tokenizer that loads: {str(cause).splitlines()[0]}"
        ) from None
    return model, texts.windows_of(content, tokenizer, model.config, options.windows, text)
