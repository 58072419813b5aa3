"""Quantizing a model's layers."""

from __future__ import annotations

import functools
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

import lowbit
from lowbit import _arrays, _tensor
from lowbit._arrays import Array
from lowbit._entries import Quantized
from lowbit._matmul import Activations
from lowbit._recipes import budget, heads, statistics
from lowbit._recipes.harm import Harm
from lowbit._recipes.matrices import Inputs, Matrix, can_hold, forget_factors
from lowbit.torch import _layers, _takeover, _transformers

Model = TypeVar("Model", bound=nn.Module)


def _rows_of(place: _layers.Place) -> Array:
    """On the CPU, which has every option, and refuses a bad value at once."""
    values = place.parameter.detach()
    rows = (values.mT if place.is_transposed else values).flatten(0, -2)
    return _arrays.float_input(place.key, rows.cpu() if rows.is_cuda else rows)  # type: ignore[return-value]


def _matrix_of(model: Any, places: list[_layers.Place]) -> Matrix:
    first = places[0]
    shape = Quantized("", first.parameter.shape, is_transposed=first.is_transposed).matrix_shape
    matrix = Matrix(first.key, shape, functools.partial(_rows_of, first))
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    if any(place.module is head for place in places):
        matrix.role = "head"
    elif not any(place.multiplies for place in places):
        matrix.role = "table"
    return matrix


def _inputs_of_head(model: nn.Module, matrix: Matrix) -> Inputs | None:
    if matrix.role != "head":
        return None
    parameters = dict(model.named_parameters())
    model_type = getattr(getattr(model, "config", None), "model_type", None)
    return heads.inputs_of(
        matrix, model_type, parameters, lambda name: parameters[name].float().numpy(force=True)
    )


def _formats_within(model: nn.Module, matrices: Sequence[Matrix], bits: float) -> dict[str, str]:
    for matrix in matrices:
        if prior := _inputs_of_head(model, matrix):
            matrix.inputs = matrix.inputs or [prior]
    names = {matrix.name for matrix in matrices}
    floats = [
        first.parameter
        for first, *_ in _layers.places_of(model)
        if first.key not in names and (first.parameter.ndim == 2 or first.can_be_quantized)
    ]
    packed = _layers.weights_of(model)
    weights = sum(p.numel() for p in floats) + sum(weight.numel() for weight in packed)
    nbytes = sum(p.nbytes for p in floats) + sum(weight.q.nbytes for weight in packed)
    return budget.choose_formats(matrices, bits, (weights, nbytes), budget.FAST_CHOICES)


def quantize_(
    model: Model,
    format: str | None = None,
    *,
    bits: float | None = None,
    calibration: str | os.PathLike[str] | None = None,
    activations: Activations | None = None,
    filter_fn: Callable[[nn.Module, str], bool] | None = None,
    prepack: bool = True,
    **options: Any,
) -> Model:
    """Quantizes a model's linear layers, embeddings and experts, in place.

    Give either one `format` for all, or `bits`: then each matrix gets the format that loses least,
    within that mean over all the model's matrices. `calibration` is a file that `calibrate` or the
    command wrote. It improves both the codes and that choice.

    Tables that PyTorch or FBGEMM has quantized keep their values, and get lowbit's modules. With
    neither `format` nor `bits`, that is all that changes.

    Tied weights stay tied: they are quantized once, or not at all if any of their layers is left
    out. `filter_fn(module, name)` may leave layers out. A warning names any other matrix that
    stays in floats. If anything is refused, the model is as it was.

    `activations` defaults to the fastest: "fp8" for FP8 weights, and otherwise "int8" while the
    model is on a CPU and "float" while it is on a GPU. Export needs `prepack=False`. Other
    options go to `lowbit.quantize`.
    """
    takeover = _takeover.plan(model, filter_fn)
    only_takes_over = format is None and bits is None and (takeover.changes or takeover.notes)
    if (format is None) == (bits is None) and not only_takes_over:
        raise lowbit.Error("give either a format or bits")
    format = None if format is None else _tensor.full_name(format, (0, 0))
    if type(model) in (nn.Linear, nn.Embedding, nn.EmbeddingBag) or _layers.is_conv1d(model):
        raise lowbit.Error("a lone layer cannot be replaced in place; put it in an nn.Sequential")

    wanted = []
    floats = defaultdict(list)
    for places in () if only_takes_over else _layers.places_of(model):
        if not _layers.can_be_quantized(places):
            floats["no quantized layer can take the place of"].append(places[0])
        elif filter_fn is None or all(filter_fn(p.module, p.path) for p in places):
            matrix = _matrix_of(model, places)
            if format is None or can_hold(format, matrix.shape):
                wanted.append((places, matrix))
            else:
                floats[f"{format} cannot hold the shapes of"].append(places[0])
    matrices = [matrix for _, matrix in wanted]
    notes = takeover.notes
    if calibration is not None:
        known = statistics.read_statistics(Path(calibration))
        if missing := statistics.attach(matrices, known, calibration):
            notes.append(f"{calibration} has no statistics for {', '.join(missing)}")
    formats = {} if bits is None else _formats_within(model, matrices, bits)

    ready = []
    harm = Harm("bits= gives it more")
    for places, matrix in wanted:
        try:
            q = matrix.quantize(format or formats[matrix.name], **options)
            if format is not None:
                harm.check(matrix, q, _inputs_of_head(model, matrix))
            weight = _layers.weight_for(places, q, prepack, activations)
            weight = weight.to(places[0].parameter.device)
            ready.append((places, weight, _layers.prepare(places, weight)))
        except lowbit.Error as refusal:
            message = f"{matrix.name}: {refusal}"
            raise lowbit.Error(message, refusal.status, refusal.position) from None
    forget_factors()

    for places, weight, replacements in ready:
        _layers.install(model, places, weight, replacements)
    takeover.apply()
    _transformers.adopt(model, activations)
    _layers.warn_of_floats(model, floats)
    for note in (*notes, *harm.warnings()):
        warnings.warn(note, stacklevel=2)
    return model
