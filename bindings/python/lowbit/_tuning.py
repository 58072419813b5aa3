"""Timing the matmul kernels on this machine, and writing a tuning table of the winners."""

from __future__ import annotations

import itertools
import statistics
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lowbit import _context
from lowbit._abi import Error
from lowbit._embedding import embedding
from lowbit._matmul import Activations, matmul, prepack
from lowbit._quantize import convert, quantize
from lowbit._tensor import Tensor, to_device

# (N, K) of the decode layers. The larger two are FBGEMM's: one GPU's share, of eight.
MODELS = {
    "llama-8b": ((6144, 4096), (4096, 4096), (14336, 4096), (4096, 14336)),
    "llama-70b": ((1280, 8192), (8192, 1024), (7168, 8192), (8192, 3584)),
    "llama-405b": ((13312, 6656), (13312, 16384), (16384, 6656), (16384, 16384)),
}
# The M at which each bucket is measured.
BUCKETS = {1: "1", 4: "4", 16: "16", 32: "32", 64: "64", 128: "128", 256: "more"}
STREAMED_BYTES = 256 << 20  # weights come from memory, as they do in a model


@dataclass(frozen=True)
class Job:
    format: str
    prepacked: bool
    activations: Activations
    n: int
    k: int
    device: str = "cpu"


@dataclass(frozen=True)
class Result:
    job: Job
    m: int
    seconds: dict[str, float]  # for each kernel that was timed
    default: str  # the one that is chosen now

    @property
    def best(self) -> str:
        return min(self.seconds, key=self.seconds.__getitem__)


def _weights(job: Job) -> list[Tensor]:
    rows = np.random.default_rng(0).standard_normal((64, job.k), np.float32)
    repeated = np.arange(job.n) % len(rows)
    if any(word in job.format for word in ("axis=0", "tensor", "128x128")):  # groups span rows
        source = quantize(rows[repeated], job.format)
    else:
        source = embedding(quantize(rows, job.format), repeated, packed=True)

    def make() -> Tensor:
        q = convert(source, job.format)  # a copy
        return prepack(q.to(job.device)) if job.prepacked else q.to(job.device)

    first = make()
    if job.prepacked and job.device != "cpu" and first.nbytes == source.nbytes:
        return []  # prepack only copied it, and a GPU follows its source's entries for that
    copies = min(STREAMED_BYTES // max(first.nbytes, 1), 64)
    return [first, *(make() for _ in range(copies - 1))]


def _x(job: Job, m: int) -> object:
    dtype = np.float32 if job.device == "cpu" else np.float16
    values = np.random.default_rng(1).standard_normal((m, job.k), np.float32)
    return to_device(values.astype(dtype), job.device)


def _takes(kernel: str, job: Job, x: object, q: Tensor) -> bool:
    try:
        matmul(x, q, job.activations, kernel=kernel)
    except Error as refusal:
        if refusal.status != "LOWBIT_UNSUPPORTED":
            raise
        return False
    return True


def _time_in_turns(
    job: Job, weights: Sequence[Tensor], m: int, kernels: list[str], seconds: float
) -> Result:
    x, out = _x(job, m), to_device(np.zeros((m, job.n), np.float32), job.device)
    if job.device != "cpu":  # there, whether K can be split depends on M
        kernels = [kernel for kernel in kernels if _takes(kernel, job, x, weights[0])]
    with _context.trace() as chosen:
        matmul(x, weights[-1], job.activations, out=out)
    _context.synchronize(job.device)
    samples: dict[str, list[float]] = {kernel: [] for kernel in {*kernels, *chosen}}
    copies = itertools.cycle(weights)
    deadline = time.perf_counter() + seconds
    while len(samples[chosen[0]]) < 3 or time.perf_counter() < deadline:
        for kernel, taken in samples.items():
            start = time.perf_counter()
            matmul(x, next(copies), job.activations, out=out, kernel=kernel)
            _context.synchronize(job.device)
            taken.append(time.perf_counter() - start)
    # A round's times are compared among themselves, since the machine's speed drifts.
    base = samples[chosen[0]]
    seconds_of = {
        kernel: statistics.median(base) * statistics.median(np.divide(taken, base).tolist())
        for kernel, taken in samples.items()
    }
    return Result(job, m, seconds_of, chosen[0])


def measure(job: Job, batches: Iterable[int], seconds: float) -> Iterator[Result]:
    """Times each kernel that takes the job, for about `seconds` at each rising M.

    A CPU kernel that is far behind, and no longer catching up as M grows, is not timed again.
    """
    weights = _weights(job)
    if not weights:
        return
    named = (name for name in _context.kernels(job.device) if name.startswith("matmul."))
    kernels = [
        name
        for name in named
        if name != "matmul.reference" and _takes(name, job, _x(job, 0), weights[0])
    ]
    lags: dict[str, float] = {}
    for m in batches:
        result = _time_in_turns(job, weights, m, kernels, seconds)
        yield result
        before, lags = lags, {k: s / result.seconds[result.best] for k, s in result.seconds.items()}
        if m >= 16 and job.device == "cpu":
            kernels = [k for k in kernels if lags[k] < max(1.3, 0.8 * before.get(k, np.inf))]


def table_of(results: Iterable[Result], device_name: str, source: str = "measured") -> str:
    lines = ["lowbit-tuning 1", f"device {device_name}"]
    for result in results:
        job = result.job
        layout = "prepacked" if job.prepacked else "plain"
        lines.append(
            f"matmul {job.format} {layout} {job.activations} {BUCKETS[result.m]} {job.n} {job.k}"
            f" {result.best} {source}"
        )
    body = "".join(f"{line}\n" for line in lines)
    return f"{body}end {zlib.crc32(body.encode()):08x}\n"
