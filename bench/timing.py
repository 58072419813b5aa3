"""Times rivals in turns, so that a noisy neighbour slows them all alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

# Does the work once. Its argument counts up, for rotating through inputs.
Contender = Callable[[int], object]


def time_in_turns(
    contenders: Sequence[Contender], seconds: float, calls_per_turn: int = 1
) -> list[NDArray[np.float64]]:
    """Seconds for each call, after a round to warm up. No two calls get the same argument."""
    samples: list[list[float]] = [[] for _ in contenders]
    calls = rounds = 0
    begun = time.perf_counter()
    while rounds < 8 or time.perf_counter() - begun < seconds:
        for contender, taken in zip(contenders, samples, strict=True):
            for _ in range(calls_per_turn):
                start = time.perf_counter()
                contender(calls)
                taken.append(time.perf_counter() - start)
                calls += 1
        rounds += 1
    return [np.array(taken[calls_per_turn:]) for taken in samples]


def medians(contenders: Sequence[Contender], seconds: float) -> list[float]:
    return [float(np.median(taken)) for taken in time_in_turns(contenders, seconds)]


def print_head(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print("|" + "---|" * len(columns))


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
