"""Choosing a format for each matrix, for the least loss within a number of bits a weight."""

from __future__ import annotations

import math
import numbers
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import lowbit
from lowbit import _tensor
from lowbit._arrays import Array
from lowbit._entries import Quantized
from lowbit._recipes.losses import WIDE_FORMATS, losses_of
from lowbit._recipes.matrices import Matrix, can_hold

GGUF_CHOICES = (*WIDE_FORMATS, "q4_0", "iq4_nl", "q4_1", "q5_0", "q5_1", "q8_0")
# Each has an int8 kernel for prepacked weights. The intN hold any number of columns.
FAST_CHOICES = (
    *WIDE_FORMATS,
    "iq4_nl",
    "int2:group=32,zeros=yes",
    *(f"int{bits}:group={group}" for bits in range(3, 9) for group in (64, 32)),
)

# A checkpoint may have a tensor for each expert, which a host stacks, gate and up together.
_ONE_EXPERT = re.compile(r"(?<=\.experts\.)\d+\.(?:(w1|w3|gate_proj|up_proj)\.)?")


@dataclass
class _Group:
    """Matrices that must have one format. Sizes and losses are for each of `formats`."""

    matrices: list[Matrix]
    formats: list[str]
    sizes: Array
    losses: Array


def _groups_of(matrices: Sequence[Matrix], choices: Sequence[str]) -> list[_Group]:
    by_key = defaultdict(list)
    for matrix in matrices:
        by_key[_ONE_EXPERT.sub("", matrix.name)].append(matrix)
    groups = []
    for own in by_key.values():
        formats = [format for format in choices if all(can_hold(format, m.shape) for m in own)]
        if any(inputs.has_unmeasured_outliers for matrix in own for inputs in matrix.inputs):
            formats = [format for format in formats if format not in WIDE_FORMATS]
        sizes = [sum(Quantized(format, m.shape).nbytes for m in own) for format in formats]
        groups.append(_Group(own, formats, np.array(sizes), np.zeros(len(formats))))
    return groups


def _upgraded(groups: Sequence[_Group], most_bytes: int) -> list[int]:
    """From each group's smallest format, it takes whichever change that still fits saves the most
    loss for its bytes, until none does. Gives each group's index into its formats."""
    chosen = [int(np.lexsort((group.losses, group.sizes))[0]) for group in groups]
    room = most_bytes - sum(group.sizes[i] for group, i in zip(groups, chosen, strict=True))

    def best_change(place: int) -> tuple[float, int]:
        group, now = groups[place], chosen[place]
        added, saved = group.sizes - group.sizes[now], group.losses[now] - group.losses
        worth = np.where((added <= room) & (saved > 0), saved / np.maximum(added, 1e-9), 0)
        return float(worth.max()), int(worth.argmax())

    changes = [best_change(place) for place in range(len(groups))]
    while groups and (best := max(changes))[0] > 0:
        place = changes.index(best)
        if best == best_change(place):  # or else it no longer fits
            room -= groups[place].sizes[best[1]] - groups[place].sizes[chosen[place]]
            chosen[place] = best[1]
        changes[place] = best_change(place)
    return chosen


def choose_formats(
    matrices: Sequence[Matrix],
    bits: float,
    others: tuple[int, int],
    choices: Sequence[str],
    on_measured: Callable[[int], object] = lambda weights: None,
) -> dict[str, str]:
    """`others` has the weights and bytes of the model's other matrices, which count in the mean.
    Each matrix must fit one of the choices."""
    if not isinstance(bits, numbers.Real) or not 0 < float(bits) < math.inf:
        raise lowbit.Error(f"bits is {bits!r}, but must be a positive number")
    groups = _groups_of(matrices, [_tensor.full_name(format, (0, 0)) for format in choices])
    weights = others[0] + sum(math.prod(matrix.shape) for matrix in matrices)
    most_bytes = math.floor(bits * weights / 8) - others[1]
    if (least := sum(group.sizes.min() for group in groups)) > most_bytes:
        needed = math.ceil(800 * (least + others[1]) / weights) / 100
        raise lowbit.Error(f"bits is {bits}, but this model needs at least {needed}")

    layers = sum(group.matrices[0].role == "layer" for group in groups)
    in_layers = sum(math.prod(matrix.shape) for matrix in matrices if matrix.role == "layer")
    for group in groups:
        for matrix in group.matrices:
            is_layer = matrix.role == "layer"
            share = (
                1 / layers / len(group.matrices)
                if is_layer
                else math.prod(matrix.shape) / (in_layers or weights)
            )
            try:
                group.losses += losses_of(matrix, group.formats, share)
            except lowbit.Error as refusal:
                message = f"{matrix.name}, in a sample of its rows: {refusal}"
                raise lowbit.Error(message, refusal.status) from None
            on_measured(math.prod(matrix.shape))
    chosen = zip(groups, _upgraded(groups, most_bytes), strict=True)
    return {matrix.name: group.formats[i] for group, i in chosen for matrix in group.matrices}
