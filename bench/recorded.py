"""The results that are kept in bench/results. Each file is named for its processor.

matmul-*.json has the headline benchmark's cells, and tables-*.json the other benchmarks' tables.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

Cell = dict[str, Any]
Table = list[list[str]]  # the first row names the columns

FOLDER = Path(__file__).parent / "results"


def matmul_rows(processor: str) -> dict[tuple[str, str, str], list[Cell]]:
    """Each row's cells, by its section, format and shape."""
    rows: dict[tuple[str, str, str], list[Cell]] = {}
    for cell in json.loads((FOLDER / f"matmul-{processor}.json").read_text()):
        shape = "{} x {}".format(*cell["shape"])
        rows.setdefault((cell["section"], cell["format"], shape), []).append(cell)
    return rows


def tables(processor: str, folder: Path = FOLDER) -> dict[str, Table]:
    """By their titles."""
    path = folder / f"tables-{processor}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def add_tables(processor: str, folder: Path, new: dict[str, Table]) -> None:
    """Each takes the place of any that has its title. A row is a line, for the sake of diffs."""
    entries = (
        f"{json.dumps(title)}: [\n  " + ",\n  ".join(map(json.dumps, table)) + "\n]"
        for title, table in sorted({**tables(processor, folder), **new}.items())
    )
    (folder / f"tables-{processor}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
