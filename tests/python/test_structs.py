"""The ctypes structs and option words against lowbit.h, as a C compiler sees it."""

import ctypes
import re
import subprocess
from pathlib import Path

from lowbit import _abi, _devices, _embedding, _matmul, _quantize

INCLUDE = Path(__file__).parents[2] / "include"
WORDS = {
    "ROUNDING": _quantize.ROUNDINGS,
    "SEARCH": _quantize.SEARCHES,
    "RECIPE": _quantize.RECIPES,
    "ACTIVATIONS": _matmul.ACTIVATIONS,
    "POOLING": _embedding.POOLINGS,
    "BAD_INDICES": _embedding.BAD_INDICES,
    "DEVICE": _devices.KINDS,
    "PLANE": _abi.PLANE_ROLES,
}


def claims():
    for name, struct in vars(_abi).items():
        is_struct = isinstance(struct, type) and issubclass(struct, ctypes.Structure)
        if not is_struct or struct is _abi.Growable:
            continue
        c_name = "lowbit" + re.sub("([A-Z])", r"_\1", name.removesuffix("Record")).lower()
        yield f"sizeof({c_name}) == {ctypes.sizeof(struct)}"
        for field, kind in struct._fields_:
            yield f"offsetof({c_name}, {field}) == {getattr(struct, field).offset}"
            yield f"sizeof((({c_name} *)0)->{field}) == {ctypes.sizeof(kind)}"
    for prefix, words in WORDS.items():
        for word, value in words.items():
            yield f"LOWBIT_{prefix}_{word.upper()} == {value}"


def test_python_matches_the_header():
    checks = [f'_Static_assert({claim}, "{claim}");' for claim in claims()]
    assert len(checks) > 100
    source = "\n".join(["#include <stddef.h>", "#include <lowbit/lowbit.h>", *checks])
    # -Wpadded: the ABI allows no implicit padding.
    command = ["cc", "-std=c11", "-Wpadded", "-Werror", "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
