"""Lay out a table in LaTeX so that it fits the page of an `article` and stays legible.

Headers and long cells wrap. A table that is still too wide has its intervals set below their
values, and then its columns divided into panels. A long table continues in further floats.
"""

import re
import string
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from sep28k.io.display_table import DisplayTable

#: The lines of one cell.
type _Cell = list[str]

# Widths are in digits of \footnotesize, 81 of which fill a line. LaTeX scales away a small excess.
_MAX_TABLE_WIDTH = 98
_MAX_CELL_WIDTH = 30
_COLUMN_GAP = 2
_MAX_FLOAT_LINES = 46
_CHARACTER_WIDTHS = (
    dict.fromkeys(string.ascii_uppercase + "%&#@+<=>±mw", 1.6)
    | dict.fromkeys("-()_acefrstz", 0.85)
    | dict.fromkeys(" .,:;'[]ijl", 0.6)
)

_INTERVAL_START = re.compile(r"(?<=[\d%]) (?=[\[(±])")
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "`": "{`}", "\N{MINUS SIGN}": "$-$"}
    | {"≤": r"$\leq$", "≥": r"$\geq$", "κ": r"$\kappa$"}
)
_TABULAR = r"""\sbox0{\begin{tabular}{@{}%s@{}}
\toprule
%s
\midrule
%s
\bottomrule
\end{tabular}}
\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0\par\medskip"""


def render_latex(table: DisplayTable) -> str:
    """Render a table whose cells are normalized text as one or more `table` floats."""
    rows = _wrap_cells(table, stack_intervals=False)
    if sum(_measure_columns(rows)) > _MAX_TABLE_WIDTH:
        rows = _wrap_cells(table, stack_intervals=True)
    notes = table.note.splitlines()
    text_height = len(textwrap.wrap(table.title, 60)) * 3 // 2 + len(notes) + len(table.note) // 80
    max_height = max(_MAX_FLOAT_LINES - text_height, 12)

    floats: list[list[str]] = [[]]
    used_height = 0
    for columns in _split_columns(_measure_columns(rows), table.key_column_count):
        header, *body = (_format_row([row[column] for column in columns]) for row in rows)
        alignment = "".join("l" if column < table.key_column_count else "r" for column in columns)
        for lines in _split_rows(body, max_height - len(header) - 2):
            height = len(header) + len(lines) + 2
            if floats[-1] and used_height + height > max_height:
                floats.append([])
                used_height = 0
            floats[-1].append(_TABULAR % (alignment, "\n".join(header), "\n".join(lines)))
            used_height += height
    floats[-1] += [rf"{{\raggedright {_escape_latex(note)}\par}}" for note in notes]

    output = [r"% Needs \usepackage{booktabs,graphicx}."]
    for index, contents in enumerate(floats):
        output.append(r"\begin{table}[htbp]")
        if table.title:
            output.append(
                rf"\caption{{{_escape_latex(table.title)}{' (continued)' * bool(index)}}}"
            )
            output += [rf"\label{{tab:{table.name}}}"] if table.name and not index else []
        output += [r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{4pt}", *contents]
        output.append(r"\end{table}")
    return "\n".join(output)


def _escape_latex(text: str) -> str:
    """Escape LaTeX's syntax and dash ligatures, and typeset the minus signs of numbers."""
    escaped = re.sub(r"-(?=-)", "-{}", text.translate(_ESCAPES))
    return re.sub(r"(?<![^ \[(])-(?=\.?\d)", "$-$", escaped)


def _wrap_cells(table: DisplayTable, *, stack_intervals: bool) -> list[list[_Cell]]:
    """Break the cells into lines. The first row is the header, aligned at the bottom."""

    def wrap_cell(text: str) -> _Cell:
        parts = _INTERVAL_START.split(text, maxsplit=1) if stack_intervals else [text]
        return [line for part in parts for line in textwrap.wrap(part, _MAX_CELL_WIDTH) or [""]]

    body = [[wrap_cell(str(cell)) for cell in row] for row in table.rows]
    header = []
    for text, width in zip_longest(table.headers, _measure_columns(body), fillvalue=1):
        length = max([int(width), *map(len, str(text).split())])
        header.append(textwrap.wrap(str(text), min(length, _MAX_CELL_WIDTH)))
    height = max(1, *map(len, header))
    return [[[""] * (height - len(cell)) + cell for cell in header], *body]


def _measure_columns(rows: Sequence[Sequence[_Cell]]) -> list[float]:
    """Estimate the width of each column, including the gap to the next."""

    def measure_cell(cell: _Cell) -> float:
        return max(sum(_CHARACTER_WIDTHS.get(char, 1) for char in line) for line in cell)

    return [max(map(measure_cell, cells)) + _COLUMN_GAP for cells in zip(*rows, strict=True)]


def _split_columns(widths: Sequence[float], key_column_count: int) -> Iterator[list[int]]:
    """Yield the column indices of each panel. Every panel repeats the key columns."""
    keys = list(range(len(widths)))[:key_column_count]
    panel = list(keys)
    for column in range(len(keys), len(widths)):
        if panel != keys and sum(widths[index] for index in [*panel, column]) > _MAX_TABLE_WIDTH:
            yield panel
            panel = list(keys)
        panel.append(column)
    yield panel


def _split_rows(rows: Sequence[list[str]], max_height: int) -> Iterator[list[str]]:
    """Yield the lines of each page, without dividing a row."""
    page: list[str] = []
    for lines in rows:
        if page and len(page) + len(lines) > max_height:
            yield page
            page = []
        page += lines
    yield page


def _format_row(cells: Sequence[_Cell]) -> list[str]:
    """Return the LaTeX lines of one row."""
    lines = (" & ".join(map(_escape_latex, line)) for line in zip_longest(*cells, fillvalue=""))
    # After the line break or rule above, LaTeX would read a leading [ or * as an argument.
    *first, last = (re.sub(r"^(?=[\[*])", "{}", line) + r" \\" for line in lines)
    return [*first, f"{last}[2pt]" if first else last]
