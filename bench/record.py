"""record.py FOLDER COMMAND...: runs a benchmark, and keeps the tables that it prints as JSON.

A table is in Markdown, and its title is the last line of text before it.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from recorded import Table, add_tables

import lowbit


def tables_in(lines: Iterable[str]) -> dict[str, Table]:
    found: dict[str, Table] = {}
    title = ""
    for line in lines:
        if not line.startswith("|"):
            title = line.strip() or title
        elif set(line.strip()) - set("|-: "):
            cells = line.strip()[1:-1].split("|")
            found.setdefault(title, []).append([cell.strip() for cell in cells])
    return found


def main(folder: str, *command: str) -> None:
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as benchmark:
        for line in benchmark.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    if benchmark.returncode != 0:
        sys.exit(benchmark.returncode)
    Path(folder).mkdir(parents=True, exist_ok=True)
    add_tables(lowbit.device_name().replace(" ", "-"), Path(folder), tables_in(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
