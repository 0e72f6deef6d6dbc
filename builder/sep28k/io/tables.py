"""A table of text cells, with parsers that name the file and row of an invalid value."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sep28k.errors import InputError, format_truncated_list

_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False),
}
#: How R, pandas, SQL and spreadsheets spell a missing value. Nan and Na are names of people.
_NULLS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>"]
_NUMBER_PATTERN = r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?"
#: Full-width forms, as an East Asian keyboard types them, and the typographic minus.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}


@dataclass(frozen=True)
class Table:
    """The result of `read_table`: stripped text, indexed by the row's number in its file.

    The expected columns have our names, and `original_names` has the file's names for them. The
    `extra_columns` keep the file's names; a column without a name is "column N". If several
    `files` were joined, `row_files` has each row's file, and `parts` the part that its name gives.
    """

    path: Path
    cells: pd.DataFrame
    original_names: Mapping[str, str] = field(default_factory=dict)
    extra_columns: Sequence[str] = ()
    files: tuple[Path, ...] = ()
    row_files: pd.Series | None = None
    parts: pd.Series | None = None
    notes: tuple[str, ...] = ()
    array_loaders: Mapping[str, Callable[[], pa.ChunkedArray]] = field(default_factory=dict)

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def __len__(self) -> int:
        return len(self.cells)

    def get_original_name(self, column: str) -> str:
        """Return the name that `column` has in the file."""
        return self.original_names.get(column, column)

    def describe_columns(self) -> str:
        """Return a sentence that lists the file's columns, for an error message."""
        names = [repr(self.get_original_name(column)[:40]) for column in self.cells]
        return f"Its columns are {format_truncated_list(names, 30)}."

    def find_column(self, name: str) -> str:
        """Return the column of `cells` that a user calls `name`, or raise `InputError`."""
        for normalize in (str, normalize_column_name):
            found = [
                c for c in self.cells if normalize(self.get_original_name(c)) == normalize(name)
            ]
            if len(found) == 1:
                return found[0]
        cause = "several columns like" if found else "no column"
        raise InputError(f"{self.path}: has {cause} {name!r}. {self.describe_columns()}")

    def reject_rows(self, invalid: pd.Series | np.ndarray, column: str, cause: str) -> None:
        """Raise an error that names the file and the first row where `invalid` holds, if any."""
        rows = self.cells.index[np.asarray(invalid, dtype=bool)]
        if len(rows):
            value = self.cells.at[rows[0], column][:80]
            more = f" ({len(rows) - 1:,} more rows have this error)" if len(rows) > 1 else ""
            raise InputError(f"{self.path}, row {rows[0]}: {column} {value!r} {cause}{more}.")

    def get_text(self, column: str) -> pd.Series:
        """Return the column, null where it is absent, empty or a word such as NA."""
        if column not in self:
            return pd.Series(pd.NA, index=self.cells.index, dtype="string")
        return self.cells[column].mask(self.cells[column].isin(_NULLS))

    def get_names(self, column: str) -> pd.Series:
        """Return nullable text in which `Ann` and `ann`, or `7` and `7.0`, are spelt alike."""
        text = _strip_decimal_zero(self.get_text(column))
        text = text.mask(text.isin(["none", "na"]))
        return text.groupby(text.str.lower()).transform("first") if text.notna().any() else text

    def get_ids(self, column: str) -> pd.Series:
        """Return text that may be a number, without the `.0` that a float column gives it."""
        return _strip_decimal_zero(self.cells[column])

    def is_numeric(self, column: str) -> bool:
        """Return whether most of the column's first non-null cells are numbers."""
        sample = _convert_to_ascii(self.get_text(column).dropna().head(1000))
        matches = sample.str.fullmatch(_NUMBER_PATTERN)
        return 2 * matches.sum() > len(matches)

    def is_array(self, column: str) -> bool:
        """Return whether the column holds lists of numbers."""
        is_text_array = self.cells[column].head(1).str.match(r"\[[\[\s]*[-+.\d]").any()
        return column in self.array_loaders or bool(is_text_array)

    def parse_integers(self, column: str, *, nullable: bool = False) -> pd.Series:
        """Parse whole numbers."""
        text = self._get_values(column, nullable)
        # "48.000" is 48 in some countries and 48,000 in others, so only ".0" and ".00" pass.
        valid = text.str.fullmatch(r"[+-]?[0-9]{1,15}([.,]00?)?").fillna(True)
        self.reject_rows(~valid, column, "is not a whole number written in plain digits")
        return _cast_to_float(text.str.replace(",", ".")).astype("Int64" if nullable else "int64")

    def parse_floats(self, column: str, *, nullable: bool = False) -> pd.Series:
        """Parse finite numbers with a decimal point or comma. A null becomes NaN."""
        with suppress(KeyError, pa.ArrowInvalid):  # Plain numbers need none of the checks below.
            if np.isfinite(numbers := _cast_to_float(self.cells[column])).all():
                return numbers
        text = self._get_values(column, nullable)
        valid = text.str.fullmatch(_NUMBER_PATTERN).fillna(True)
        self.reject_rows(~valid, column, "is not a number")
        numbers = _cast_to_float(text.str.replace(",", "."))
        self.reject_rows(np.isinf(numbers), column, "is too large")
        return numbers

    def parse_booleans(self, column: str, *, nullable: bool = False) -> pd.Series:
        """Parse true and false, yes and no, or 1 and 0."""
        text = self._get_values(column, nullable)
        values = text.str.lower().map(_BOOLEANS).astype("boolean")
        self.reject_rows(values.isna() & text.notna(), column, "is neither true nor false")
        return values if nullable else values.astype(bool)

    def parse_matrix(self, columns: Sequence[str]) -> np.ndarray:
        """Parse columns of numbers, or one column of lists, as float32 with a row per row."""
        if len(columns) > 1 or not self.is_array(column := columns[0]):
            return np.column_stack([self.parse_floats(c).to_numpy(np.float32) for c in columns])
        try:
            if column not in self.array_loaders:
                return np.stack([np.array(json.loads(c), np.float32) for c in self.cells[column]])
            values, shape = self.array_loaders[column](), [-1]
            while pa.types.is_nested(values.type):
                (length,) = pc.list_value_length(values).unique().to_pylist()
                values, shape = pc.list_flatten(values), [*shape, length]
            return np.asarray(values, np.float32).reshape(shape)[self.cells.index - 1]
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{self.path}: {column} needs a list of numbers of the same length in every row."
            ) from error

    def _get_values(self, column: str, nullable: bool) -> pd.Series:
        """Return the text of a column of numbers or booleans, where nulls have any letter case."""
        text = _convert_to_ascii(self.get_text(column))
        text = text.mask(text.str.lower().isin([word.lower() for word in _NULLS]))
        if not nullable:
            self.reject_rows(text.isna(), column, "is empty")
        return text


def normalize_column_name(name: str) -> str:
    """Return a column's name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.translate(_TO_ASCII).casefold())


def _convert_to_ascii(text: pd.Series) -> pd.Series:
    """Replace full-width digits and signs by their ASCII forms."""
    return text if text.str.isascii().all() else text.str.translate(_TO_ASCII)


def _strip_decimal_zero(text: pd.Series) -> pd.Series:
    """Write whole numbers as plain digits, and leave other text as it is."""
    digits = _convert_to_ascii(text).str.replace(r"^([0-9]+)\.0$", r"\1", regex=True)
    return digits.where(digits.str.fullmatch("[0-9]+").fillna(False), text)


def _cast_to_float(text: pd.Series) -> pd.Series:
    """Cast numbers that have a decimal point."""
    digits = pa.array(text, pa.large_string())
    return pd.Series(np.asarray(pc.cast(digits, pa.float64())), index=text.index)
