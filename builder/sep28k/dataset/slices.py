"""Select rows with `datasets`' split expressions, such as `train[:10%]+validation`."""

from collections.abc import Collection, Mapping

import pyarrow as pa
from datasets import ReadInstruction

from sep28k.errors import InputError, format_truncated_list


def get_referenced_parts(expression: str, parts: Collection[str], config: str) -> list[str]:
    """Return the names of the parts that `expression` reads."""
    return [part for part, _, _ in _parse_ranges(expression, dict.fromkeys(parts, 100), config)]


def select_rows(expression: str, parts: Mapping[str, pa.Table], config: str) -> pa.Table:
    """Return the rows that `expression` selects."""
    ranges = _parse_ranges(expression, {part: len(rows) for part, rows in parts.items()}, config)
    return pa.concat_tables(
        parts[p].slice(start, max(0, stop - start)) for p, start, stop in ranges
    )


def _parse_ranges(text: str, sizes: Mapping[str, int], config: str) -> list[tuple[str, int, int]]:
    """Return the part name, start row and stop row of each term of an expression."""
    if text in sizes:  # The name of a user's part need not be a valid expression.
        return [(text, 0, sizes[text])]
    if text == "all":
        return [(part, 0, size) for part, size in sizes.items()]
    try:
        ranges = ReadInstruction.from_spec(text).to_absolute(sizes)
    except (ValueError, RuntimeError) as error:
        cause = "" if str(error).startswith("Unknown split") else f" {error}"
        hint = "" if "test" in sizes else " For a fold's train and test parts, add fold=0."
        names = format_truncated_list(list(sizes), 12)
        raise InputError(f"{config} has no split {text!r}; it has {names}.{hint}{cause}") from error
    return [(term.splitname, term.from_, term.to) for term in ranges]
