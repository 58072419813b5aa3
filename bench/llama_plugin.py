"""Whole models in llama.cpp, with and without the plug-in: speed, memory, loading and quality.

LOWBIT_IK_LLAMA_BENCH may name ik_llama.cpp's llama-bench, which is then timed beside them.
"""

from __future__ import annotations

import argparse
import gzip
import os
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import limits
from llama_models import BUILD, MODELS, TOOLS, Model
from timing import medians, print_head, print_row

PLUGIN = str(BUILD / "llama/libggml-lowbit.so")
TEXT = Path("/usr/share/dictd/devil.dict.dz")
PROMPT_TOKENS, NEW_TOKENS, WINDOWS = 512, 32, 12


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    peak_bytes: int


def run(*command: object, with_plugin: bool = False) -> Run:
    environment = {**os.environ, "LD_PRELOAD": PLUGIN if with_plugin else ""}
    with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("r") as peak:
        # A child of this large process would inherit its peak, so GNU time stands between.
        measured = ["time", "--format=%M", f"--output={peak.name}", *map(str, command)]
        begun = time.perf_counter()
        done = subprocess.run(measured, env=environment, stdout=output, stderr=output, check=False)
        seconds = time.perf_counter() - begun
        output.seek(0)
        text = output.read()
        if done.returncode != 0 or "plug-in is off" in text:
            raise SystemExit(text)
        return Run(text, seconds, int(peak.read()) * 1024)


@dataclass(frozen=True)
class Entrant:
    name: str
    options: tuple[str, ...] = ()
    program: str = str(TOOLS / "llama-bench")

    def bench(self, model: Model, *options: object) -> Run:
        command = (self.program, "-m", model.path(), "-o", "json", *self.options, *options)
        return run(*command, with_plugin=self.name == "lowbit")

    def rates(self, model: Model, threads: int) -> dict[str, float]:
        """Tokens a second."""
        sizes = ("-p", PROMPT_TOKENS, "-n", NEW_TOKENS)
        output = self.bench(model, "-t", threads, "-r", 1, *sizes).output
        prompt, decoding = map(float, re.findall(r'"avg_ts": ([\d.]+)', output))
        return {"prompt": prompt, "decoding": decoding}


STOCK, LOWBIT = Entrant("stock"), Entrant("lowbit")


def entrants() -> list[Entrant]:
    """Each program with each choice of flags that might be its best."""
    found = [
        Entrant("stock", ("-fa", attention, "--repack", repack))
        for attention in ("on", "off")
        for repack in ("1", "0")
    ]
    if program := os.environ.get("LOWBIT_IK_LLAMA_BENCH"):
        found += [Entrant("ik_llama.cpp", ("-fa", "1", "-rtr", r), program) for r in ("1", "0")]
    return [*found, LOWBIT]


def race(model: Model, threads: int, rounds: int) -> dict[tuple[str, str], float]:
    """By program and test. A first round, which is not counted, picks the flags for each."""
    trial = {entrant: entrant.rates(model, threads) for entrant in entrants()}
    best = {
        (name, test): max((e for e in trial if e.name == name), key=lambda e: trial[e][test])
        for name in dict.fromkeys(entrant.name for entrant in trial)
        for test in ("prompt", "decoding")
    }
    samples = defaultdict(list)
    for _ in range(rounds):
        rates = {e: e.rates(model, threads) for e in dict.fromkeys(best.values())}
        for (name, test), entrant in best.items():
            samples[name, test].append(rates[entrant][test])
    return {key: median(taken) for key, taken in samples.items()}


def read_rate(threads: int) -> float:
    machine = limits.Limits(str(BUILD / "bench/bench/liblimits.so"), threads)
    return limits.BYTES_IN_A_CALL / medians([machine.read], 1)[0]


def speed(models: list[Model], options: argparse.Namespace) -> None:
    columns = ("stock", "lowbit", "gain", "ik_llama.cpp")
    titled = [f"{test}: {columns[0]}" for test in ("prompt", "decoding")]
    print_head(
        "llama.cpp: tokens a second", "model", "threads",
        titled[0], *columns[1:], titled[1], *columns[1:], "lowbit's share of read bandwidth",
    )  # fmt: skip
    for threads in options.threads:
        for model in models:
            rates = race(model, threads, options.rounds)
            cells: list[object] = [model, threads]
            for test, digits in (("prompt", 0), ("decoding", 1)):
                stock, ours = rates["stock", test], rates["lowbit", test]
                ik = rates.get(("ik_llama.cpp", test))
                cells += [f"{stock:.{digits}f}", f"{ours:.{digits}f}", f"{ours / stock:.2f}x"]
                cells.append("" if ik is None else f"{ik:.{digits}f}")
            read = rates["lowbit", "decoding"] * model.bytes_read_for_a_token()
            print_row([*cells, f"{read / read_rate(threads):.0%}"])


def footprint(models: list[Model], options: argparse.Namespace) -> None:
    print_head(
        "llama.cpp with default flags", "model", "file MB", "peak MB: stock", "lowbit",
        "seconds to the first token: stock", "lowbit",
    )  # fmt: skip
    for model in models:
        whole = ("-r", 1, "-p", PROMPT_TOKENS, "-n", NEW_TOKENS)
        peaks = [entrant.bench(model, *whole).peak_bytes / 1e6 for entrant in (STOCK, LOWBIT)]
        first = ("-r", 1, "-p", 0, "-n", 1, "--no-warmup")
        turns = [
            [entrant.bench(model, *first).seconds for entrant in (STOCK, LOWBIT)]
            for _ in range(options.rounds)
        ]
        loading = [f"{median(own):.2f}" for own in zip(*turns, strict=True)]
        print_row(
            [model, *(round(mb) for mb in (model.path().stat().st_size / 1e6, *peaks)), *loading]
        )


def quality(models: list[Model], _options: argparse.Namespace) -> None:
    print_head("llama.cpp: KL divergence from f16", "model", "stock", "lowbit", "change")
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text")
        text.write_bytes(gzip.decompress(TEXT.read_bytes())[20_000:])  # past the front matter
        for model in (model for model in models if model.hub_name is not None):
            logits = Path(folder, model.name)
            command = (TOOLS / "llama-perplexity", "-c", 512, "--kl-divergence-base", logits, "-m")
            if not logits.exists():
                run(*command, model.path("F16"), "-f", text, "--chunks", WINDOWS)
            outputs = (
                run(*command, model.path(), "--kl-divergence", with_plugin=is_on).output
                for is_on in (False, True)
            )
            stock, ours = (float(re.findall(r"Mean +KLD: +(\S+)", each)[0]) for each in outputs)
            print_row([model, f"{stock:.5f}", f"{ours:.5f}", f"{ours / stock - 1:+.1%}"])


def main() -> None:
    tables = {"speed": speed, "footprint": footprint, "quality": quality}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--models", default="", help="only those with this in their names")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for table in options.tables:
        tables[table]([model for model in MODELS if options.models in str(model)], options)


if __name__ == "__main__":
    main()
