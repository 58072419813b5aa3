"""The Llama shapes, and awkward ones: the default kernel beside the best registered one."""

from __future__ import annotations

import itertools
import sys

from timing import print_head, print_row

import lowbit
from lowbit._tuning import MODELS, Job, Result, measure

KINDS = (
    ("int4:group=32", True, "int8"),
    ("fp8_e4m3", False, "fp8"),
    ("int4:group=32", False, "int8"),
    ("int4:group=32", True, "float"),
)
LLAMA_BATCHES = (1, 4, 16, 32, 64, 128)
AWKWARD_BATCHES = (1, 4, 5, 8, 16, 17, 128, 133)
AWKWARD_SHAPES = ((4096, 4096), (4097, 4096), (4096, 4099))


def cell(result: Result) -> str:
    seconds = result.seconds[result.default]
    lag = seconds / result.seconds[result.best] - 1
    return f"{seconds * 1e3:.1f}" + (f" (+{lag:.0%})" if lag >= 0.005 else "")


def report(kinds, shapes, batches) -> None:
    for format, prepacked, activations in kinds:
        title = f"{format}, {'prepacked' if prepacked else 'in place'}, {activations} activations"
        print_head(
            f"{title}: ms (and over the best kernel)", "N x K", *(f"M = {m}" for m in batches)
        )
        for n, k in shapes:
            results = measure(Job(format, prepacked, activations, n, k), batches, 0.4)
            print_row([f"{n} x {k}", *map(cell, results)])


if __name__ == "__main__":
    lowbit.set_num_threads(1)
    if sys.argv[1:] in ([], ["awkward"]):
        report(KINDS, AWKWARD_SHAPES, AWKWARD_BATCHES)
    if sys.argv[1:] in ([], ["llama"]):
        report(KINDS[:2], list(itertools.chain(*MODELS.values())), LLAMA_BATCHES)
