"""Rewrites the tables of docs/performance.md from bench/results.

A table follows a comment that names its source: <!-- PROCESSOR: TITLE -->.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import get_args

from races import Section
from recorded import Table, matmul_rows, tables

PAGE = Path(__file__).parents[1] / "docs/performance.md"
MARKED_TABLE = re.compile(r"(<!-- (\S+): (.+) -->\n)(\|.*\n)*")


def matmul_table(processor: str) -> Table:
    rows = matmul_rows(processor)
    one, two = ([c["m"] for c in next(iter(rows.values())) if c["threads"] == n] for n in (1, 2))
    batches = [f"speed, M = {one[0]}", *one[1:], f"two threads, M = {two[0]}", *two[1:]]
    table = [["weights", "how", f"ms, M = {one[0]}", f"ms, M = {one[-1]}", *map(str, batches)]]
    for section, format, shape in sorted(rows, key=lambda row: get_args(Section).index(row[0])):
        cells = rows[section, format, shape]
        table.append(
            [
                f"`{format}`",
                shape if section == "small layers" else section,
                *(f"{cells[i]['ms']:.3g}" for i in (0, len(one) - 1)),
                *(f"{cell['speedup']:.2f}x" for cell in cells),
            ]
        )
    return table


def rewritten(marked: re.Match[str]) -> str:
    comment, processor, title = marked.group(1, 2, 3)
    table = matmul_table(processor) if title == "matmul" else tables(processor)[title]
    head, *body = (f"| {' | '.join(row)} |\n" for row in table)
    return "".join([comment, head, "|---" * len(table[0]) + "|\n", *body])


if __name__ == "__main__":
    PAGE.write_text(MARKED_TABLE.sub(rewritten, PAGE.read_text()))
