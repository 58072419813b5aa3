"""Measuring what each of a language model's matrices is given, and how much its errors matter.

A weight whose errors are e adds about  (g . e x)^2 / 2  to a token's KL divergence, where x is its
input, and g the gradient at its output of the log probability of a token drawn from the model.

1. gradients.py runs each window forwards and backwards, and keeps only each token's |g|^2.
2. hessians.py runs many windows forwards at once. Each layer adds its inputs' second moments,
   weighted by those, to the file as it is called. So only one layer's are ever in memory.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

import lowbit
from lowbit._files import replacing
from lowbit._recipes.statistics import metadata_for
from lowbit._safetensors import File
from lowbit.torch import _layers, _transformers
from lowbit.torch._calibration import gradients, hessians


@contextmanager
def _frozen(model: Any) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    model.eval().requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)
        for module, mode in modes.items():
            module.training = mode


def calibrate(
    model: Any,
    windows: Any,
    path: str | os.PathLike[str],
    *,
    checkpoint_names: Iterable[str] = (),
    progress: Callable[[float], object] | None = None,
) -> None:
    """Writes statistics of a causal language model, for `quantize_(calibration=path)`.

    `windows` is [windows, tokens], of token ids. `progress` is told each further share of the work
    that is done. With the `checkpoint_names` of the model's files, the command can use the
    statistics on those files too.
    """
    tokens = torch.as_tensor(windows)
    if tokens.ndim != 2 or tokens.numel() == 0 or tokens.dtype not in (torch.int32, torch.int64):
        raise lowbit.Error(
            f"windows is {tokens.dtype} {list(tokens.shape)}, but must be a matrix of ids"
        )
    if _layers.weights_of(model):
        raise lowbit.Error("the model is quantized already; calibrate it in floats")
    tokens = tokens.to(next(model.parameters()).device, torch.int64)
    with replacing(Path(path)) as draft, _frozen(model):
        report = progress or (lambda share: None)
        uses = gradients.measure(model, tokens, lambda share: report(0.6 * share))
        plan = hessians.Plan(uses, tokens.numel())
        for name, target in _transformers.parameter_names(model, checkpoint_names).items():
            plan.add_name(target, name)
        file = File.create(draft, plan.specs, metadata_for(plan.records))
        hessians.accumulate(model, tokens, plan, file, lambda share: report(0.4 * share))
