"""How far a quantized language model's predictions are from its float self's."""

from __future__ import annotations

import math
from typing import Any

import torch


@torch.no_grad()
def _log_probabilities(model: Any, window: torch.Tensor) -> torch.Tensor:
    """Of each token after the window's middle, as llama.cpp scores: the earlier lack context."""
    logits: torch.Tensor = model(window[None], use_cache=False).logits[0]
    return logits[len(window) // 2 : -1].float().log_softmax(-1)


def _loss(predictions: torch.Tensor, window: torch.Tensor) -> float:
    return float(torch.nn.functional.nll_loss(predictions, window[-len(predictions) :]))


class Scorer:
    """It keeps the float model's predictions: 50 MB a window, for 49,000 words."""

    def __init__(self, model: Any, windows: object) -> None:
        self._windows = torch.as_tensor(windows)
        self._expected = [_log_probabilities(model, window) for window in self._windows]
        losses = list(map(_loss, self._expected, self._windows))
        self.perplexity = math.exp(sum(losses) / len(losses))

    def score(self, model: Any) -> dict[str, float]:
        divergence = loss = 0.0
        for window, expected in zip(self._windows, self._expected, strict=True):
            found = _log_probabilities(model, window)
            divergence += float(
                torch.nn.functional.kl_div(found, expected, reduction="batchmean", log_target=True)
            )
            loss += _loss(found, window)
        count = len(self._windows)
        return {"kl_divergence": divergence / count, "perplexity": math.exp(min(loss / count, 700))}
