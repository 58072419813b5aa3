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

# The fixed rule, for matrices of unknown sensitivity: the loss for each unit of squared error,
# relative to the weights' own. The layers share theirs. `lowbit calibrate` measures figures of this
# size on small language models.
_LOSS_OF_ALL_LAYERS, _LOSS_OF_A_HEAD, _LOSS_OF_A_TABLE = 20.0, 20.0, 2.0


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
    if inputs is not None and inputs.sensitivity is not None:
        scale = inputs.sensitivity / 2 * len(rows) / len(sample)
    else:
        scale = by_rule / (_weighted_squares(sample, moments) or math.inf)

    def loss(format: str) -> float:
        errors = lowbit.dequantize(quantize_rows(sample, format, inputs)) - sample
        of_x = (
            0
            if moments is None
            else _weighted_squares(sample, _noise_of_activations(moments, format))
        )
        return scale * (_weighted_squares(errors, moments) + of_x)

    return np.array([loss(format) for format in formats])


def losses_of(matrix: Matrix, formats: Sequence[str], share_of_layers: float) -> Array:
    by_rule = {
        "head": _LOSS_OF_A_HEAD,
        "table": _LOSS_OF_A_TABLE,
        "layer": _LOSS_OF_ALL_LAYERS * share_of_layers,
    }[matrix.role]
    parts = list(matrix.parts(matrix.read()))
    count = max(_SAMPLED_ROWS // len(parts), _LEAST_ROWS_OF_AN_EXPERT)
    each = [_losses_of_part(*part, formats, count, by_rule / len(parts)) for part in parts]
    return np.asarray(np.sum(each, axis=0))
