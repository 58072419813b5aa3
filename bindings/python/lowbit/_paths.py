"""Where the package keeps its headers and libraries, for building a C or C++ program on them."""

from __future__ import annotations

import sys
from pathlib import Path

from lowbit._abi import Error


def get_include() -> str:
    """The folder to put on the include path, for `#include <lowbit/lowbit.h>`."""
    return str(Path(__file__).with_name("include"))


def get_library(name: str = "lowbit") -> str:
    """The path of the shared library, or with "lowbit_checkpoint" of the one that opens files."""
    path = Path(__file__).parent / f"lib{name}.{'dylib' if sys.platform == 'darwin' else 'so'}"
    if not path.is_file():
        raise Error(f"this build of the package has no {path.name}", "LOWBIT_UNSUPPORTED")
    return str(path)
