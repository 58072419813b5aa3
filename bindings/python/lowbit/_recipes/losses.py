"""Estimating what a format would cost a matrix, as KL divergence a token, from some of its rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import lowbit
from lowbit._arrays import Array, as_float32
from lowbit._recipes.matrices import Inputs, Matrix, quantize_rows

# These round int8 activations 256 at a time, in lowbit and in ggml. The others round 32.
WIDE_FORMATS = ("q2_k", "q3_k", "iq4_xs", "q4_k", "q5_k", "q6_k")

_SAMPLED_ROWS, _LEAST_ROWS_OF_AN_EXPERT = 96, 8

# The fixed rule, where nothing was measured. The layers together lose this much for each unit of
# squared error, relative to the weights' own. Small language models lose about that.
_LOSS_OF_ALL_LAYERS = 20.0
# A weight of a table or a head counts for at least this many of the layers' weights.
_WORTH_OF_A_TABLE, _WORTH_OF_AN_UNKNOWN_HEAD = 1.5, 4.0


def sampled_rows(rows: int, count: int = _SAMPLED_ROWS) -> Array:
    return np.sort(np.random.default_rng(0).choice(rows, min(count, rows), replace=False))


def _weighted_squares(rows: Array, moments: Array | None) -> float:
    if moments is None:
        return float(np.square(rows, dtype=np.float64).sum())
    weighted = rows * moments if moments.ndim == 1 else rows @ moments
    return max(float(np.multiply(weighted, rows, dtype=np.float64).sum()), 0.0)


def _noise_of_activations(moments: Array, format: str) -> Array:
    """For each input, the variance that rounding to int8 adds. A block's peak is taken to be its
    largest input's usual size, or else a chance one of the others."""
    squares = moments if moments.ndim == 1 else moments.diagonal()
    block = 256 if format in WIDE_FORMATS else 32
    blocks = np.pad(squares, (0, -len(squares) % block)).reshape(-1, block)
    peaks = np.maximum(blocks.max(1), np.log(4 * block) * blocks.mean(1))
    return np.repeat(peaks / (12 * 127**2), block)[: len(squares)]


def _losses_of_part(
    rows: Array, inputs: Inputs | None, formats: Sequence[str], count: int, by_rule: float
) -> Array:
    sample = as_float32(rows[sampled_rows(len(rows), count)])
    moments = None if inputs is None else inputs.moments.read()
    scale = by_rule / (_weighted_squares(sample, moments) or math.inf)
    if inputs is not None and inputs.sensitivity is not None:
        by_inputs = inputs.sensitivity / 2 * len(rows) / len(sample)
        scale = max(by_inputs, scale) if inputs.is_guessed else by_inputs

    def loss(format: str) -> float:
        errors = lowbit.dequantize(quantize_rows(sample, format, inputs)) - sample
        of_x = (
            0
            if moments is None
            else _weighted_squares(sample, _noise_of_activations(moments, format))
        )
        return scale * (_weighted_squares(errors, moments) + of_x)

    return np.array([loss(format) for format in formats])


def losses_of(matrix: Matrix, formats: Sequence[str], share: float) -> Array:
    """For a layer, `share` is 1 over the number of layers. Otherwise it is size over all theirs."""
    by_rule = _LOSS_OF_ALL_LAYERS * share
    if matrix.role != "layer":
        is_guessed = any(inputs.is_guessed for inputs in matrix.inputs)
        by_rule *= (
            _WORTH_OF_A_TABLE if matrix.role == "table" or is_guessed else _WORTH_OF_AN_UNKNOWN_HEAD
        )
    parts = list(matrix.parts(matrix.read()))
    count = max(_SAMPLED_ROWS // len(parts), _LEAST_ROWS_OF_AN_EXPERT)
    each = [_losses_of_part(*part, formats, count, by_rule / len(parts)) for part in parts]
    return np.asarray(np.sum(each, axis=0))
