"""Quantizes, looks up and multiplies through cffi, with declarations taken from the header.

python with_cffi.py PATH/lowbit.h PATH/liblowbit.so
"""

import re
import sys
from pathlib import Path
from typing import Any

import cffi

N, K, Q4_0_BLOCK = 4, 32, 18

header, library = sys.argv[1:]
ffi = cffi.FFI()
# cffi has no preprocessor. Nothing but directives stands between the header and plain C.
source = re.sub(r"#ifdef __cplusplus.*?#endif", "", Path(header).read_text(), flags=re.DOTALL)
ffi.cdef(re.sub(r"^#.*|LOWBIT_API", "", source, flags=re.MULTILINE))
lib: Any = ffi.dlopen(library)


def call(name: str, *arguments: object) -> None:
    error = ffi.new("lowbit_error *")
    if getattr(lib, f"lowbit_{name}")(*arguments, error) != lib.LOWBIT_OK:
        raise RuntimeError(ffi.string(error.message))


def create(noun: str, function: str, argument: object) -> Any:
    handle = ffi.new(f"lowbit_{noun} **")
    call(f"{noun}_{function}", argument, handle)
    return ffi.gc(handle[0], getattr(lib, f"lowbit_{noun}_destroy"))


def struct(name: str, **fields: object) -> Any:
    return ffi.new(f"lowbit_{name} *", {"struct_size": ffi.sizeof(f"lowbit_{name}"), **fields})


def dense(array: Any, rows: int, dtype: int = lib.LOWBIT_F32) -> dict[str, object]:
    cols = len(array) // rows
    return {"data": array, "bytes": ffi.sizeof(array), "rows": rows, "cols": cols, "dtype": dtype}


weights = ffi.new("float[]", [(i // K + 1) * (i % 16 - 8) for i in range(N * K)])
x, y, row = ffi.new("float[]", [1] * K), ffi.new("float[]", N), ffi.new("float[]", K)
blocks, index = ffi.new("uint8_t[]", N * Q4_0_BLOCK), ffi.new("int32_t[]", [2])

context = create("context", "create", ffi.NULL)
format = create("format", "parse", b"q4_0")
plane = ffi.new(
    "lowbit_plane *", {"data": blocks, "bytes": len(blocks), "role": lib.LOWBIT_PLANE_DATA}
)
q = create(
    "tensor",
    "create",
    struct("tensor_desc", format=format, rows=N, cols=K, planes=plane, plane_count=1),
)

call("quantize", context, struct("quantize_args", x=dense(weights, N), out=q))
indices = dense(index, 1, lib.LOWBIT_I32)
call("embedding", context, struct("embedding_args", table=q, indices=indices, out=dense(row, 1)))
call("matmul", context, struct("matmul_args", x=dense(x, 1), weights=q, out=dense(y, 1)))
print(f"y = {' '.join(f'{value:g}' for value in y)}; row 2 = {row[0]:g} {row[1]:g} ...")
