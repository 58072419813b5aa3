"""A text as windows of tokens."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

import lowbit
from lowbit._arrays import Array

WINDOW_TOKENS = 512
_LEAST_TOKENS = 16


def read_text(path: Path) -> str:
    try:
        text = path.read_text(json.detect_encoding(path.read_bytes()))
    except OSError as refusal:
        raise lowbit.Error(f"{path} cannot be read: {refusal.strerror}") from None
    except UnicodeError as refusal:
        raise lowbit.Error(f"{path} is not UTF-8 text; save it as that ({refusal})") from None
    return text.strip()


def windows_of(text: str, tokenizer: Any, config: Any, most: int, source: object) -> Array:
    """[windows, tokens], spread evenly over the text. Each starts as a prompt would."""
    if most < 1:
        raise lowbit.Error(f"--windows is {most}, but must be at least 1")
    tokens = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    if len(tokens) < _LEAST_TOKENS:
        raise lowbit.Error(f"{source} has {len(tokens)} tokens, but needs at least {_LEAST_TOKENS}")
    start = [token for token in tokenizer("a")["input_ids"][:1] if token == tokenizer.bos_token_id]
    context = getattr(config.get_text_config(), "max_position_embeddings", None) or WINDOW_TOKENS
    length = min(min(WINDOW_TOKENS, context) - len(start), len(tokens))
    firsts = np.linspace(0, len(tokens) - length, min(most, len(tokens) // length)).astype(int)
    return np.array([[*start, *tokens[first : first + length]] for first in firsts])
