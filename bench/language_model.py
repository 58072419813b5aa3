"""A small language model in each format, beside fp32 and torchao: perplexity, memory and speed.

language_model.py TEXT [MODEL]
"""

from __future__ import annotations

import copy
import gzip
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchao.quantization as ao
import transformers
from tabulate import tabulate

from lowbit.torch import QuantizedWeight, quantize_

WINDOW, WINDOWS, PROMPT, NEW_TOKENS, TURNS = 512, 8, 16, 12, 5


def by_torchao(config: Any) -> Callable[[Any], object]:
    return lambda model: ao.quantize_(model, config)


CONTENDERS: dict[str, Callable[[Any], object]] = {
    "fp32": lambda model: model,
    "int8:group=32": partial(quantize_, format="int8:group=32"),
    "fp8_e4m3": partial(quantize_, format="fp8_e4m3"),
    "int4:group=32": partial(quantize_, format="int4:group=32"),
    "int4:group=32, mse": partial(quantize_, format="int4:group=32", search="mse"),
    "mx4": partial(quantize_, format="mx4"),
    "torchao int8 x int8": by_torchao(ao.Int8DynamicActivationInt8WeightConfig()),
    "torchao fp8 weights": by_torchao(ao.Float8WeightOnlyConfig()),
    "torchao int4 weights, group 32": by_torchao(
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
    ),
}


def megabytes(model: Any) -> float:
    """Of the weights, with what is shared counted once."""

    def storages(tensor: Any) -> dict[int, int]:
        if not hasattr(tensor, "__tensor_flatten__"):
            return {tensor.data_ptr(): tensor.nbytes}
        inner = (storages(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
        return {address: size for part in inner for address, size in part.items()}

    plain = {address: size for p in model.parameters() for address, size in storages(p).items()}
    ours = sum(m.q.nbytes for m in model.modules() if isinstance(m, QuantizedWeight))
    return (sum(plain.values()) + ours) / 1e6


def perplexity(model: Any, windows: torch.Tensor) -> float:
    losses = [model(window[None], labels=window[None]).loss for window in windows]
    return float(torch.stack(losses).mean().exp())


def seconds_per_token(model: Any, prompt: torch.Tensor) -> list[float]:
    result, seconds = model(prompt[None]), []
    for _ in range(NEW_TOKENS):
        start = time.perf_counter()
        result = model(result.logits[:, -1:].argmax(-1), past_key_values=result.past_key_values)
        seconds.append(time.perf_counter() - start)
    return seconds


def tokens_per_second(
    models: dict[str, Any], prompt: torch.Tensor, threads: int
) -> dict[str, float]:
    torch.set_num_threads(threads)
    samples: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(TURNS):
        for name, model in models.items():
            if sum(samples[name]) < 5:  # the slowest would take minutes
                samples[name] += seconds_per_token(model, prompt)
    return {name: 1 / statistics.median(seconds) for name, seconds in samples.items()}


@torch.no_grad()
def main(text_file: str, name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    raw = Path(text_file).read_bytes()
    text = " ".join((gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw).decode().split())
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text[10_000:50_000]).input_ids
    windows = torch.tensor(tokens[: WINDOW * WINDOWS]).reshape(WINDOWS, WINDOW)
    source = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    models = {label: copy.deepcopy(source) for label in CONTENDERS}
    for label, change in CONTENDERS.items():
        change(models[label])

    speeds = [tokens_per_second(models, windows[0, :PROMPT], threads) for threads in (1, 2)]
    scores = {label: perplexity(model, windows) for label, model in models.items()}
    rows = [
        [
            label,
            f"{scores[label]:.2f} ({scores[label] / scores['fp32'] - 1:+.1%})",
            f"{megabytes(model):.0f}",
            *(f"{speed[label]:.1f} ({speed[label] / speed['fp32']:.2f}x)" for speed in speeds),
        ]
        for label, model in models.items()
    ]
    print(f"\n{name} in eager transformers\n")
    print(
        tabulate(rows, ("weights", "perplexity", "MB", "tokens/s, 1 thread", "2 threads"), "github")
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
