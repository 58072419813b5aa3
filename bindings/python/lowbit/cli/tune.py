"""Time the matmul kernels on this machine, and write a table of the fastest for each shape."""

from __future__ import annotations

import argparse
import itertools
import re
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

import lowbit
from lowbit import _tensor
from lowbit._files import replacing
from lowbit._matmul import ACTIVATIONS, usual_activations
from lowbit._tuning import BUCKETS, MODELS, Job, measure, table_of


def matrix_shape(text: str) -> tuple[int, int]:
    if sizes := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text):
        return int(sizes[1]), int(sizes[2])
    raise argparse.ArgumentTypeError(f"{text!r} is not NxK, such as 4096x4096")


def _shapes(text: str) -> tuple[tuple[int, int], ...]:
    try:
        return MODELS.get(text) or (matrix_shape(text),)
    except argparse.ArgumentTypeError:
        message = f"{text!r} is neither NxK nor one of {', '.join(MODELS)}"
        raise argparse.ArgumentTypeError(message) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("lowbit-tuning.txt"), help="default: %(default)s"
    )
    parser.add_argument(
        "--format", action="append", help="may be repeated; default: int4:group=32 and fp8_e4m3"
    )
    parser.add_argument(
        "--shape",
        action="append",
        type=_shapes,
        help=f"NxK or {', '.join(MODELS)}; may be repeated; default: all three models",
    )
    parser.add_argument(
        "--activations",
        choices=ACTIVATIONS,
        help="default: fp8 for FP8 weights, else int8, or float on a GPU",
    )
    parser.add_argument(
        "--in-place",
        action="store_true",
        help="do not prepack the weights; a GPU otherwise tries both",
    )
    parser.add_argument(
        "--device", default="cpu", help="cpu (the default), cuda or rocm, or like cuda:1"
    )
    parser.add_argument("--threads", type=int, default=0, help="default: every usable CPU")
    parser.add_argument(
        "--seconds", type=float, default=0.3, help="to spend on each entry; default: %(default)s"
    )


def _jobs(options: argparse.Namespace) -> list[Job]:
    shapes = itertools.chain.from_iterable(options.shape or MODELS.values())
    packings = [False] if options.in_place else [True] if options.device == "cpu" else [False, True]
    jobs = []
    formats = options.format or ("int4:group=32", "fp8_e4m3")
    for format, (n, k) in itertools.product(formats, shapes):
        name = _tensor.full_name(format, (n, k))
        usual = usual_activations(name, options.device)
        for prepacked in packings:
            jobs.append(Job(name, prepacked, options.activations or usual, n, k, options.device))
    return list(dict.fromkeys(jobs))


def run(options: argparse.Namespace) -> None:
    lowbit.set_num_threads(options.threads)
    jobs = _jobs(options)
    with replacing(options.output) as draft:
        measured = (result for job in jobs for result in measure(job, BUCKETS, options.seconds))
        results = list(tqdm(measured, total=len(jobs) * len(BUCKETS), leave=False, disable=None))
        draft.write_text(table_of(results, lowbit.device_name(options.device)))
    rows = [
        (
            r.job.format,
            "yes" if r.job.prepacked else "no",
            r.job.n,
            r.job.k,
            r.m,
            r.best,
            r.seconds[r.best] * 1e3,
            r.seconds[r.default] / r.seconds[r.best],
        )
        for r in results
    ]
    print(
        tabulate(
            rows, ("format", "prepacked", "N", "K", "M", "fastest", "ms", "gain"), floatfmt=".2f"
        )
    )
    print(f"Wrote {options.output}. Set LOWBIT_TUNING_TABLE to use it.")
