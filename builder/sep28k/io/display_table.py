"""The type that every table renderer takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class DisplayTable:
    """A table for people to read, independent of the output format.

    Attributes:
        title: The heading or caption. It may be empty.
        headers: The column headers.
        rows: The cells, which `format_cell` converts to text. Short rows are padded.
        key_column_count: How many leading columns identify a row. The others hold values.
        note: Text to show below the table. Each line is a paragraph.
        name: An identifier for file names, HTML anchors and LaTeX labels. It may be empty.
    """

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    key_column_count: int = 1
    note: str = ""
    name: str = ""

    @property
    def slug(self) -> str:
        """`name` with only ASCII letters, digits and hyphens, since it may contain users' text."""
        return re.sub(r"[^A-Za-z0-9]+", "-", self.name)
