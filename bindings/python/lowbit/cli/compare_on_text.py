"""`compare --text`: running the whole model in each format, and at each size."""

from __future__ import annotations

import argparse
import copy
import warnings
from typing import Any

from tqdm import tqdm

import lowbit
from lowbit._entries import Quantized
from lowbit._models.model import Model
from lowbit._recipes.matrices import tensor_scale_for
from lowbit.cli import language_models


class Trials:
    def __init__(self, source: Model, options: argparse.Namespace) -> None:
        self._model, windows = language_models.load(source, options.text, options)
        from lowbit.torch import _layers
        from lowbit.torch._scoring import Scorer

        if _layers.weights_of(self._model):
            raise lowbit.Error(
                f"{options.model} is quantized already, but --text needs it in floats"
            )
        self._scorer = Scorer(self._model, windows)
        self._calibration = options.calibration
        self.float_perplexity = self._scorer.perplexity

    def _figures(self, **recipe: Any) -> dict[str, float]:
        from lowbit.torch import _layers, quantize_

        shared = {id(parameter): parameter for parameter in self._model.parameters()}
        model = copy.deepcopy(self._model, shared)  # quantize_ replaces them, and changes none
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the figures say it all
            quantize_(model, calibration=self._calibration, **recipe)
        packed = (Quantized(w.format, w.matrix_shape) for w in _layers.weights_of(model))
        floats = (parameter for parameter in model.parameters() if parameter.ndim > 1)
        megabytes = (sum(kind.nbytes for kind in packed) + sum(p.nbytes for p in floats)) / 1e6
        return {"model_megabytes": megabytes, **self._scorer.score(model)}

    def add_to(self, results: list[dict[str, Any]], sizes: list[float]) -> None:
        """Adds figures to each format's result, and a result for each of the --bits."""
        tried = [
            (
                row,
                {
                    "format": row["format"],
                    "search": row["search"],
                    "tensor_scale": tensor_scale_for(row["format"]),
                },
            )
            for row in results
            if row["tensors"] > 0
        ]
        for bits in sizes:
            results.append({"format": f"--bits {bits:g}", "bits_per_weight": bits, "skipped": {}})
            tried.append((results[-1], {"bits": bits}))
        for row, recipe in tqdm(tried, unit=" models", leave=False, disable=None):
            row |= self._figures(**recipe)
