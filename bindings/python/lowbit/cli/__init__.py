"""The `lowbit` command."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence

import lowbit


def _parser() -> argparse.ArgumentParser:
    try:
        from lowbit.cli import calibrate, compare, dequantize, info, quantize, selftest, tune
    except ModuleNotFoundError as missing:
        sys.exit(f"lowbit: the command needs {missing.name}; install it with 'lowbit[cli]'")

    parser = argparse.ArgumentParser(prog="lowbit", description=lowbit.__doc__)
    parser.add_argument("--version", action="version", version=lowbit.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (compare, calibrate, quantize, dequantize, info, tune, selftest):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    # As exceptions, so that a draft is removed even where it has a name.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _frame: sys.exit(128 + number))
    try:
        options.run(options)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (lowbit.Error, OSError) as refusal:
        sys.exit(f"lowbit: {refusal}")
    except KeyboardInterrupt:
        sys.exit(130)
