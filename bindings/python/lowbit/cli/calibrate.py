"""Run a language model on a text, and write the statistics that quantize --calibration takes."""

from __future__ import annotations

import argparse
from pathlib import Path

from tqdm import tqdm

import lowbit
from lowbit._recipes.texts import WINDOW_TOKENS
from lowbit.cli import arguments, language_models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "text", metavar="TEXT", type=Path, help="a file of the kind of text that the model will see"
    )
    parser.add_argument("stats", metavar="STATS", type=Path, help="the file to write")
    parser.add_argument(
        "--windows",
        type=int,
        default=64,
        help=f"the most windows of {WINDOW_TOKENS} tokens to take; default: %(default)s",
    )


def run(options: argparse.Namespace) -> None:
    source = arguments.model_of(options)
    inputs = [options.text, *source.files, *source.folder.glob("*.json")]
    if options.stats.exists() and any(
        options.stats.samefile(path) for path in inputs if path.exists()
    ):
        raise lowbit.Error(f"{options.stats} is an input, which would be lost; name another output")
    model, windows = language_models.load(source, options.text, options)
    from lowbit.torch import calibrate

    names = source.entries if source.gguf is None else ()
    look = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(total=1, bar_format=look, leave=False, disable=None) as bar:
        calibrate(
            model,
            windows,
            options.stats,
            checkpoint_names=names,
            progress=lambda share: bar.update(min(share, 1 - bar.n)),
        )
    megabytes = options.stats.stat().st_size / 1e6
    print(f"Wrote {options.stats}: {megabytes:.0f} MB, from {windows.size} tokens.")
