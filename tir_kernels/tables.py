"""The benchmarks' tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def markdown(first: str, rows: list[dict[str, Any]], shown: Mapping[str, tuple[str, str]]) -> str:
    """Aligned, so that it reads as plain text too. The column `first` has each row's name.

    `shown` maps the other headings to a row's key and its format. An empty column is left out.
    """
    columns = [[first, *(row["name"] for row in rows)]]
    for heading, (key, form) in shown.items():
        cells = ["" if row.get(key) is None else form.format(row[key]) for row in rows]
        if any(cells):
            columns.append([heading, *cells])
    for i, column in enumerate(columns):
        width = max(map(len, column))
        column[:] = [cell.rjust(width) if i else cell.ljust(width) for cell in column]
        column.insert(1, "-" * (width - 1) + (":" if i else "-"))
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
