"""The `lowbit` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import lowbit


def _parser() -> argparse.ArgumentParser:
    try:
        from lowbit.cli import selftest, tune
    except ModuleNotFoundError as missing:
        sys.exit(f"lowbit: the command needs {missing.name}; install it with 'lowbit[cli]'")

    parser = argparse.ArgumentParser(prog="lowbit", description=lowbit.__doc__)
    parser.add_argument("--version", action="version", version=lowbit.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in {"tune": tune, "selftest": selftest}.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (lowbit.Error, OSError) as refusal:
        sys.exit(f"lowbit: {refusal}")
    except KeyboardInterrupt:
        sys.exit(130)
