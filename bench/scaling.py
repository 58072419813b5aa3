"""Each operation at its usual size and at ten times the work: how its time and memory grow."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from timing import medians, print_head, print_row

import lowbit
from lowbit import _context

Work = Callable[[], object]
FORMAT, COLS = "int4:group=32", 4096


def values(rows: int, cols: int = COLS) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, cols), np.float32)


def operations(times: int) -> dict[str, Work]:
    """Outputs are made beforehand, so that the system's cost of new pages is left out."""
    x, tall = values(4096 * times), values(16 * times)
    q, other = lowbit.quantize(x, FORMAT), lowbit.quantize(x, "q4_0")
    weights, usual = lowbit.prepack(q), lowbit.prepack(lowbit.quantize(x[:4096], FORMAT))
    deep_x = values(16, COLS * times)
    deep = lowbit.prepack(lowbit.quantize(x.reshape(4096, -1), FORMAT))
    table = lowbit.quantize(values(100_000, 128), "fbgemm")
    indices = np.random.default_rng(0).integers(0, 100_000, 40_000 * times)
    offsets, rows = np.arange(0, len(indices) + 1, 40), values(len(indices), 128)
    tables = [table] * (100 * times)
    table_set, ids = lowbit.TableSet(tables), np.resize(np.arange(32), (16 * times, 8))
    experts = [lowbit.prepack(lowbit.quantize(x[:128], FORMAT)) for _ in range(32 * times)]
    spread_ids = np.resize(np.arange(len(experts)), ids.shape)
    inputs = values(1024, 512)
    importance, hessian = np.square(inputs).mean(0), lowbit.FactoredHessian(inputs.T @ inputs)
    narrow = values(512 * times, 512)
    return {
        "quantize": lambda: lowbit.quantize(x, out=q),
        "dequantize": lambda: lowbit.dequantize(q, out=x),
        "convert": lambda: lowbit.convert(q, out=other),
        "prepack": lambda: lowbit.prepack(q),
        "update": lambda: lowbit.quantize(rows, out=table, rows=indices),
        "lookup": lambda: lowbit.embedding(table, indices, out=rows),
        "bags, by batch": lambda: lowbit.embedding_bag(table, indices, offsets),
        "bags, by tables": lambda: lowbit.embedding_bag(tables, indices, offsets),
        "bags, by length": lambda: lowbit.embedding_bag(table, indices, offsets[::times]),
        "bags, by tables of a set": lambda: lowbit.embedding_bag(table_set, indices, offsets),
        "matmul, by M": lambda: lowbit.matmul(tall, usual, "int8"),
        "matmul, by N": lambda: lowbit.matmul(tall[:16], weights, "int8"),
        "matmul, by K": lambda: lowbit.matmul(deep_x, deep, "int8"),
        "experts, by tokens": lambda: lowbit.grouped_matmul(tall, experts[:32], ids, "int8"),
        "experts, by tokens and experts": lambda: lowbit.grouped_matmul(
            tall, experts, spread_ids, "int8"
        ),
        "quantize with importance": lambda: lowbit.quantize(narrow, FORMAT, importance=importance),
        "quantize with a Hessian": lambda: lowbit.quantize(narrow, FORMAT, hessian=hessian),
    }


def workspace_of(work: Work) -> int:
    """A call takes no other memory, but for its output."""
    run, sizes = _context.run, []
    _context.run = lambda device, args, *_: sizes.append(
        _context.query(device, args).workspace_bytes
    )
    try:
        work()
    finally:
        _context.run = run
    return sizes[0]


def main() -> None:
    lowbit.set_num_threads(1)
    print_head("Ten times the work", "operation", "ms", "its growth", "workspace, kB", "its growth")
    for (name, small), large in zip(operations(1).items(), operations(10).values(), strict=True):
        first, second = medians([lambda _, work=work: work() for work in (small, large)], 1)
        before, after = workspace_of(small), workspace_of(large)
        growth = f"{after / before:.1f}" if before else "" if after == 0 else f"{after} bytes"
        print_row(
            [name, f"{first * 1e3:.1f}", f"{second / first:.1f}", round(before / 1e3), growth]
        )


if __name__ == "__main__":
    main()
