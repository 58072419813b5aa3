"""Compare each of a device's kernels with the scalar reference."""

from __future__ import annotations

import argparse

from lowbit import _abi, _context, _devices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="cpu", help="cpu (the default), cuda or rocm, or like cuda:1"
    )
    parser.add_argument("--kernels", default="", help="only those with this in their names")


def _report(_user: object, kernel: bytes, cases: int, failure: bytes | None) -> None:
    if failure is not None:
        print(f"FAIL     {failure.decode()}", flush=True)
    elif cases == 0:
        print(f"skipped  {kernel.decode()}: it cannot run here", flush=True)
    else:
        print(f"ok       {kernel.decode()}: {cases} cases", flush=True)


def run(options: argparse.Namespace) -> None:
    context = _context.current(_devices.parse(options.device))
    print(_context.device_name(options.device))
    args = _abi.SelftestArgs(kernels=options.kernels.encode(), report=_abi.Report(_report))
    _abi.call("selftest", context.pointer, args)
