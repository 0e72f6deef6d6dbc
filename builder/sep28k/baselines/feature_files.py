"""Read the user's precomputed features from a `.npz` file or from any table."""

import logging
import math
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sep28k.corpus import (
    CLIP_COLUMNS,
    SPLIT_COLUMNS,
    UPSTREAM_NAMES,
    find_clip_columns,
    match_clips,
)
from sep28k.errors import InputError, format_truncated_list
from sep28k.io import Table, normalize_column_name, read_table

logger = logging.getLogger(__name__)

#: Of the features in float32. 24 layers of 1,024 numbers for all of SEP-28k take 2.8 GB.
MAX_BYTES = 16 * 10**9
#: A longer second axis is probably time.
MAX_LAYERS = 64
#: The numbers in a vector. Ridge regression takes memory in proportion to their square.
MAX_VECTOR_SIZE = 10_000
_MAX_CLIP_ID_BYTES = 500_000_000
_SAMPLE_SIZE = 200
#: Columns that have a documented meaning, and so are never features. Column 1 has row numbers.
_RESERVED_COLUMNS = {
    normalize_column_name(name)
    for names in (UPSTREAM_NAMES, UPSTREAM_NAMES.values(), CLIP_COLUMNS, SPLIT_COLUMNS)
    for name in (*names, "label", "speaker", "fold", "start", "stop", "column 1", "index_level_0")
}


def read_features(path: Path) -> tuple[Table, np.ndarray]:
    """Return the columns that are not features, which name the clips, and the float32 features."""
    try:
        table, vectors = _read_npz(path) if path.suffix.lower() == ".npz" else _read_columns(path)
        validate_shape(path, vectors.shape)
        with np.errstate(over="ignore"):
            vectors = np.ascontiguousarray(vectors, np.float32)
    except MemoryError as error:
        raise InputError(f"{path}: the features do not fit in memory. {error}") from error
    is_finite = np.isfinite(vectors.reshape(len(vectors), -1).sum(1, dtype=np.float64))
    table.reject_rows(~is_finite, table.cells.columns[0], "has missing or infinite features")
    return table, vectors


def find_feature_rows(table: Table, clips: pd.DataFrame) -> pd.DataFrame:
    """Return the `clip_id` and the file's `row` for those of `clips` that it has, in order."""
    clip_ids, unknown = match_clips(table, clips["clip_id"])
    # A label among the features would give a perfect score.
    name_columns = find_clip_columns(table, clips["clip_id"])
    unused = [column for column in table.extra_columns if column not in name_columns]
    if ambiguous := [column for column in unused if table.is_numeric(column)]:
        raise InputError(
            f"{table.path}: columns of whole numbers may be labels: "
            f"{format_truncated_list(ambiguous)}. Remove them, or begin their names with "
            "feature_ if they are features."
        )
    rows = pd.DataFrame({"clip_id": clip_ids.array, "row": np.arange(len(table))}).dropna()
    if rows.empty:
        raise InputError(
            f"{table.path}: has none of the split's clips. It names "
            f"{format_truncated_list(unknown, 2)}; the clips have names such as "
            f"{clips['clip_id'].iloc[0]}."
        )
    if repeated := rows["clip_id"][rows["clip_id"].duplicated()].tolist():
        raise InputError(
            f"{table.path}: has more than one row for {format_truncated_list(repeated, 3)}."
        )
    return clips[["clip_id"]].merge(rows.astype({"clip_id": clips["clip_id"].dtype}))


def validate_shape(origin: object, shape: tuple[int, ...]) -> None:
    """Raise unless `shape` is (clips, size) or (clips, layers, size), within the limits."""
    layer_count = shape[1] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or not (
        0 < layer_count <= MAX_LAYERS and 0 < shape[-1] <= MAX_VECTOR_SIZE
    ):
        raise InputError(
            f"{origin}: a clip needs a vector of 1 to {MAX_VECTOR_SIZE:,} numbers, or one for each "
            f"of at most {MAX_LAYERS} layers, not the shape {shape[1:]}. Pool over time first."
        )


def _read_columns(path: Path) -> tuple[Table, np.ndarray]:
    """Read a table. Its `extra_columns` are then text, and numbers whose meaning is unclear."""
    table = read_table(path, CLIP_COLUMNS | {"features": ()})
    candidates = [
        column
        for column in table.cells
        if (name := normalize_column_name(column)) not in _RESERVED_COLUMNS
        and not name.endswith("votes")
    ]
    arrays = ["features"] if "features" in table else list(filter(table.is_array, candidates))
    if len(arrays) > 1:
        raise InputError(
            f"{path}: has several columns of lists, {format_truncated_list(arrays)}. Rename the "
            "one to use to features."
        )
    columns = arrays or [column for column in candidates if _has_numbers(table, column)]
    if not columns:
        raise InputError(
            f"{path}: needs a column features with a list of numbers for each clip, or a column "
            f"for each feature. {table.describe_columns()}"
        )
    vectors, ambiguous = table.parse_matrix(columns), []
    if not arrays:
        is_ambiguous = (vectors == vectors.round()).all(0) & (np.ptp(vectors, axis=0) > 0)
        is_ambiguous &= [not column.lower().startswith("feature") for column in columns]
        ambiguous = [columns[index] for index in np.flatnonzero(is_ambiguous)]
        vectors, columns = vectors[:, ~is_ambiguous], [c for c in columns if c not in ambiguous]
    cells = table.cells.drop(columns=columns)
    if cells.columns.empty:
        raise InputError(f"{path}: needs a column clip_id. {table.describe_columns()}")
    logger.info("%s: the features are %s.", path.name, format_truncated_list(columns))
    text = [c for c in table.extra_columns if c in cells and not table.is_numeric(c)]
    return replace(table, cells=cells, extra_columns=[*text, *ambiguous]), vectors


def _has_numbers(table: Table, column: str) -> bool:
    """Return True also for malformed numbers such as `1,234.5`, so that they are not skipped."""
    sample = table.get_text(column).head(_SAMPLE_SIZE).dropna()
    is_number = sample.str.fullmatch(r"[^\w]*\d[^A-Za-z_]*([eE][-+]?\d+)?")
    return 2 * is_number.sum() > len(sample) or table.is_numeric(column)


def _read_npz(path: Path) -> tuple[Table, np.ndarray]:
    """Read the arrays `clip_id` and `features`, after checking the sizes in their headers."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            others = ["features"] if "features" in names else [n for n in names if n != "clip_id"]
            if "clip_id" not in names or len(others) != 1:
                raise InputError(
                    f"{path}: needs the arrays clip_id and features; it has "
                    f"{format_truncated_list(names, 10)}."
                )
            _validate_headers(path, archive, others[0])
        with np.load(path, allow_pickle=False) as arrays:
            clip_ids, vectors = arrays["clip_id"], arrays[others[0]]
        clip_ids = np.char.decode(clip_ids) if clip_ids.dtype.kind == "S" else clip_ids.astype(str)
    except InputError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read as features: {error}") from error
    cells = pd.DataFrame({"clip_id": clip_ids}, np.arange(1, len(clip_ids) + 1), dtype="string")
    return Table(path, cells), vectors[:, None] if vectors.ndim == 1 else vectors


def _validate_headers(path: Path, archive: zipfile.ZipFile, features_name: str) -> None:
    """Raise if the declared shapes and types are invalid or too large. No array is allocated."""

    def read_header(name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
        with archive.open(f"{name}.npy") as file:
            if np.lib.format.read_magic(file) == (1, 0):
                return np.lib.format.read_array_header_1_0(file)
            return np.lib.format.read_array_header_2_0(file)

    (id_shape, _, id_type), (shape, _, dtype) = read_header("clip_id"), read_header(features_name)
    if id_type.hasobject or dtype.hasobject:
        raise InputError(
            f"{path}: holds Python objects, which are not loaded, as they can run code. Save "
            "clip_id=np.array(names, dtype=str), and features of one length for all clips."
        )
    if dtype.kind not in "fiub":
        raise InputError(f"{path}: the features must be real numbers, not {dtype}.")
    if len(id_shape) != 1 or shape[:1] != id_shape or not id_shape[0]:
        raise InputError(
            f"{path}: needs a row of features for each clip, but clip_id has the shape {id_shape} "
            f"and the features {shape}."
        )
    validate_shape(path, shape if len(shape) > 1 else (*shape, 1))
    # A name that is a number, or short, still takes about 100 bytes as text.
    for name, size, limit in (
        ("clip_id", id_shape[0] * max(id_type.itemsize, 100), _MAX_CLIP_ID_BYTES),
        (features_name, math.prod(shape) * max(dtype.itemsize, 4), MAX_BYTES),
    ):
        if size > limit:
            raise InputError(f"{path}: {name} is larger than the limit of {limit / 1e9:g} GB.")
