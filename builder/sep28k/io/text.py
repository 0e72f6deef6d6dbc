"""The one renderer of tables. Every format escapes the cells, so that users' text stays text."""

import html
import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Literal

lazy import pandas as pd
lazy from tabulate import tabulate

from sep28k.io.display_table import DisplayTable
lazy from sep28k.io.latex import render_latex

type TableFormat = Literal["text", "markdown", "latex", "html"]

_MARKDOWN_SYNTAX = re.compile(r"([\\`*<>|&~$]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_]))")
_MARKDOWN_BLOCK_START = re.compile(r"^(\d*)([#+-]|(?<=\d)[.)](?= ))")
_WHITESPACE_OR_CONTROL = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_FORMULA_PREFIX = r"^([=+\-@\t\r])"


def format_cell(value: object, format_spec: str = "") -> str:
    """Format a value: None and NaN become a dash, and integers get thousands separators."""
    if value is None or (isinstance(value, float) and value != value):
        return "-"
    is_count = isinstance(value, Integral) and not isinstance(value, bool)
    return format(value, format_spec or ("," if is_count else ""))


def render_table(table: DisplayTable, table_format: TableFormat = "text") -> str:
    """Render a table with its title and note.

    Args:
        table: The table. No cell, title or note is interpreted as markup.
        table_format: `latex` gives `table` floats that fit the page of an `article`, and needs
            the packages booktabs and graphicx. `html` gives a `figure` element.

    Returns:
        The text, without a final line break.
    """
    renderers = {
        "text": _render_text,
        "markdown": _render_markdown,
        "latex": render_latex,
        "html": _render_html,
    }
    padding = [""] * len(table.headers)
    normalized = DisplayTable(
        _normalize_text(table.title),
        [_normalize_text(header) for header in table.headers],
        [[*map(_normalize_text, row), *padding[len(row) :]] for row in table.rows],
        table.key_column_count,
        "\n".join(filter(None, map(_normalize_text, table.note.splitlines()))),
        table.slug,
    )
    return renderers[table_format](normalized)


def _normalize_text(value: object) -> str:
    """Format a value as one line without control characters."""
    return _WHITESPACE_OR_CONTROL.sub(" ", format_cell(value)).strip()


def _align_columns(table: DisplayTable, style: str, rows: Iterable[Iterable[object]]) -> str:
    """Lay out `rows`, the first of which is the header, in one of tabulate's styles."""
    headers, *body = map(list, rows)
    sides = ["left" if i < table.key_column_count else "right" for i in range(len(headers))]
    return tabulate(body, headers, style, colalign=sides if body else None, disable_numparse=True)


def _render_text(table: DisplayTable) -> str:
    """Render a normalized table for a terminal."""
    body = _align_columns(table, "simple", [table.headers, *table.rows])
    return "\n".join(filter(None, [table.title, body, table.note]))


def _escape_markdown(text: object) -> str:
    """Escape Markdown's inline syntax."""
    return _MARKDOWN_SYNTAX.sub(r"\\\1", str(text))


def _render_markdown(table: DisplayTable) -> str:
    """Render a normalized table as a pipe table."""
    rows = (map(_escape_markdown, row) for row in [table.headers, *table.rows])
    title = table.title and f"**{_escape_markdown(table.title)}**"
    notes = map(_escape_markdown, table.note.splitlines())
    paragraphs = [_MARKDOWN_BLOCK_START.sub(r"\1\\\2", note) for note in notes]
    return "\n\n".join(filter(None, [title, _align_columns(table, "pipe", rows), *paragraphs]))


def _render_html(table: DisplayTable) -> str:
    """Render a normalized table. Key cells have the class `key`, and intervals `interval`."""

    def render_row(tag: str, row: Sequence[object]) -> str:
        cells = [html.escape(str(cell)) for cell in row]
        keys = [f'<{tag} class="key">{cell}</{tag}>' for cell in cells[: table.key_column_count]]
        values = [f"<{tag}>{cell}</{tag}>" for cell in cells[table.key_column_count :]]
        marked = re.sub(r"\[[-+\d., %]+\]", r'<span class="interval">\g<0></span>', "".join(values))
        return f"<tr>{''.join(keys)}{marked}</tr>"

    lines = [
        f'<figure id="{table.name}">' if table.name else "<figure>",
        table.title and f"<figcaption>{html.escape(table.title)}</figcaption>",
        f'<div class="scroll"><table><thead>{render_row("th", table.headers)}</thead><tbody>',
        *(render_row("td", row) for row in table.rows),
        "</tbody></table></div>",
        *(f'<p class="note">{html.escape(note)}</p>' for note in table.note.splitlines()),
        "</figure>",
    ]
    return "\n".join(filter(None, lines))


def escape_csv_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Prefix an apostrophe to text that a spreadsheet would run. `read_table` removes it."""
    names = [name for name in table if pd.api.types.infer_dtype(table[name]) == "string"]
    escaped = {name: table[name].str.replace(_FORMULA_PREFIX, r"'\1", regex=True) for name in names}
    headers = {name: re.sub(_FORMULA_PREFIX, r"'\1", str(name)) for name in table}
    return table.assign(**escaped).rename(columns=headers)
