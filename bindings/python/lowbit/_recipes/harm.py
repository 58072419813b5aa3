"""Warning of a format that was asked for by name, where it ruins a matrix."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

import lowbit
from lowbit._arrays import as_float32
from lowbit._recipes.losses import sampled_rows
from lowbit._recipes.matrices import Inputs, Matrix

_MOST_ERROR = 0.3  # RMS, relative to the weights'; 3 bits have about 0.2
_MOST_LOSS_OF_A_HEAD = 0.05  # KL divergence, which is about the rise in perplexity


class Harm:
    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._ruined: dict[str, dict[str, float]] = defaultdict(dict)  # by format, then by name
        self._heads: list[str] = []

    def check(self, matrix: Matrix, q: lowbit.Tensor, inputs_of_head: Inputs | None) -> None:
        if matrix.inputs or 0 in matrix.shape:
            return  # error feedback makes errors larger, where they do not matter
        rows = sampled_rows(matrix.shape[0])
        values = as_float32(matrix.read()[rows]).astype(np.float64)
        with np.errstate(all="ignore"):  # FP8 may hold a NaN
            squares = np.square(lowbit.embedding(q, rows) - values)
            error = float(np.sqrt(squares.sum() / np.square(values).sum()))
        if error > _MOST_ERROR:
            self._ruined[q.format][matrix.name] = error
        elif inputs_of_head is not None:
            loss = float((squares @ inputs_of_head.moments.read()).mean()) / 2
            if loss > _MOST_LOSS_OF_A_HEAD:
                self._heads.append(
                    f"{q.format} is coarse for the head, {matrix.name}, and may alone raise"
                    f" perplexity by {np.expm1(min(loss, 10)):.0%} or more; {self._advice}"
                )

    def warnings(self) -> list[str]:
        ruined = [
            f"{format} is up to {max(errors.values()):.0%} off on {', '.join(errors)}"
            for format, errors in self._ruined.items()
        ]
        return ruined + self._heads
