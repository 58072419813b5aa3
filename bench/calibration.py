"""What calibration and --bits lose, beside llama.cpp with an importance matrix from the same text.

calibration.py [TABLE...]. Statistics and files are kept in build/models, and made only once.
"""

from __future__ import annotations

import gzip
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
from llama_models import FOLDER, MODELS, TOOLS, Model
from timing import print_head, print_row

import lowbit

SMOL, GRANITE = MODELS[0], MODELS[3]
CALIBRATION_WINDOWS, SCORED_WINDOWS = 32, 6
TESTS = ("the book's end", "Python's manual")


def run(*command: object) -> str:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr[-3000:])
    return done.stdout if command[0] == sys.executable else done.stdout + done.stderr


def command(*arguments: object) -> str:
    return run(sys.executable, "-m", "lowbit", *arguments)


def kept(name: str, make: Callable[[Path], object]) -> Path:
    FOLDER.mkdir(exist_ok=True)
    path = FOLDER / name
    if not path.exists():
        unfinished = path.with_name(f"unfinished-{name}")
        make(unfinished)
        unfinished.rename(path)
    return path


def text(name: str) -> Path:
    """The book's start, which is about 32 windows, is what both programs calibrate on."""
    book = " ".join(
        gzip.decompress(Path("/usr/share/dictd/devil.dict.dz").read_bytes())
        .decode()[20_000:]
        .split()
    )
    content = {
        "calibration": book[:75_000],
        TESTS[0]: book[len(book) * 3 // 4 :],
        TESTS[1]: "\n".join(topics.values()),
    }[name]
    return kept(re.sub(r"\W", "", name) + ".txt", lambda path: path.write_text(content))


def statistics(model: Model) -> Path:
    windows = ("--windows", CALIBRATION_WINDOWS)
    return kept(
        f"{model.name}.stats",
        lambda path: command("calibrate", model.hub_name, text("calibration"), path, *windows),
    )


def imatrix(model: Model) -> Path:
    given = (
        "-m",
        model.path("F16"),
        "-f",
        text("calibration"),
        "-c",
        512,
        "--no-ppl",
        "--chunks",
        CALIBRATION_WINDOWS,
    )
    return kept(
        f"{model.name}-imatrix.gguf", lambda path: run(TOOLS / "llama-imatrix", *given, "-o", path)
    )


def by_llama_cpp(model: Model, type: str) -> Path:
    quantize = (TOOLS / "llama-quantize", "--imatrix", imatrix(model), model.path("F16"))
    return kept(f"{model.name}-imatrix-{type}.gguf", lambda path: run(*quantize, path, type))


def divergences(model: Model, file: Path) -> list[float]:
    """From the f16 file, by stock llama.cpp."""
    found = []
    for number, test in enumerate(TESTS):
        score = (TOOLS / "llama-perplexity", "-c", 512, "--kl-divergence-base")
        given = ("-m", model.path("F16"), "-f", text(test), "--chunks", SCORED_WINDOWS)
        logits = kept(f"{model.name}-{number}.logits", lambda path: run(*score, path, *given))  # noqa: B023
        output = run(*score, logits, "-m", file, "--kl-divergence")
        found.append(float(re.findall(r"Mean +KLD: +(\S+)", output)[0]))
    return found


def bits_of(file: Path) -> float:
    matrices = [tensor for tensor in gguf.GGUFReader(file).tensors if len(tensor.shape) > 1]
    return 8 * sum(int(t.n_bytes) for t in matrices) / sum(int(t.n_elements) for t in matrices)


def gguf_files(model: Model, types: dict[str, tuple[str, ...]]) -> None:
    """For each of llama-quantize's types, the options that give lowbit's file the same ones."""
    print_head(f"{model.name} in stock llama.cpp", "type", "written by", *TESTS)
    ours = FOLDER / "lowbit.gguf"
    for type, same_types in types.items():
        theirs = by_llama_cpp(model, type)
        expected = divergences(model, theirs)
        print_row(
            [
                f"{type}, {theirs.stat().st_size / 1e6:.1f} MB",
                "llama-quantize",
                *(f"{kl:.4f}" for kl in expected),
            ]
        )
        calibrated = ("--calibration", statistics(model))
        recipes = {"`--bits`, `--calibration`": ("--bits", bits_of(theirs), *calibrated)}
        if same_types:
            recipes["`--format`, `--calibration`"] = (*same_types, *calibrated)
            recipes["`--format`, `--imatrix`"] = (*same_types, "--imatrix", imatrix(model))
        for label, options in recipes.items():
            command("quantize", model.path("F16"), ours, *options)
            cells = (
                f"{kl:.4f}, {kl / base:.2f}x"
                for kl, base in zip(divergences(model, ours), expected, strict=True)
            )
            if ours.stat().st_size > 1.002 * theirs.stat().st_size:
                raise SystemExit(f"with {label}, the file is larger than llama-quantize's {type}")
            print_row(["", label, *cells])
    ours.unlink()


def dense() -> None:
    table = ("--format-of", "token_embd.weight=q8_0")
    gguf_files(
        SMOL,
        {
            "Q4_0": ("--format", "q4_0", *table),
            "IQ4_XS": ("--format", "iq4_xs", *table),
            "Q5_0": (),
        },
    )


def experts() -> None:
    gguf_files(GRANITE, {"Q4_K_M": ()})


def in_pytorch(hub_name: object, *recipes: tuple[object, ...]) -> None:
    print_head(f"{hub_name} in PyTorch: KL, and perplexity against f32's", "recipe", "MB", *TESTS)
    for options in recipes:
        reports = [
            json.loads(
                command(
                    "compare",
                    hub_name,
                    "--json",
                    "--text",
                    text(test),
                    "--windows",
                    SCORED_WINDOWS,
                    *options,
                )
            )
            for test in TESTS
        ]
        for rows in zip(*(report["formats"] for report in reports), strict=True):
            cells = (
                f"{row['kl_divergence']:.4f}, "
                f"{row['perplexity'] / report['float_perplexity'] - 1:+.1%}"
                for row, report in zip(rows, reports, strict=True)
            )
            label = f"`{rows[0]['format']}`" + ", calibrated" * ("--calibration" in options)
            print_row([label, f"{rows[0]['model_megabytes']:.1f}", *cells])


def small_model() -> None:
    tried = ("--format", "int4:group=32", "--bits", 4.5, "--bits", 5.5)
    in_pytorch(SMOL.hub_name, tried, (*tried, "--calibration", statistics(SMOL)))


def without_calibration() -> None:
    in_pytorch("distilbert/distilgpt2", ("--format", "int4:group=32", "--bits", 5))


def seconds() -> None:
    print_head(
        "Seconds for 4096 x 4096, on one thread",
        "format",
        "importance",
        "hessian",
        "with its factor at hand",
    )
    lowbit.set_num_threads(1)
    weights, inputs = np.random.default_rng(0).standard_normal((2, 4096, 4096), np.float32)
    hessian = inputs.T @ inputs
    known = (
        {"importance": hessian.diagonal()},
        {"hessian": hessian},
        {"hessian": lowbit.FactoredHessian(hessian)},
    )
    for format in ("int4:group=32", "q4_k", "iq4_xs", "nvfp4"):
        cells = []
        for options in known:
            begun = time.perf_counter()
            lowbit.quantize(weights, format, **options)
            cells.append(f"{time.perf_counter() - begun:.1f}")
        print_row([f"`{format}`", *cells])


if __name__ == "__main__":
    tables = {
        table.__name__: table
        for table in (seconds, small_model, without_calibration, dense, experts)
    }
    for name in sys.argv[1:] or tables:
        tables[name]()
