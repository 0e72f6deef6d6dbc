"""Write detections as a table, as annotations for Praat or Audacity, or as a plot."""

import os
from pathlib import Path

import pandas as pd
lazy from praatio.textgrid import IntervalTier, Textgrid

from sep28k.baselines.best.detections import Detections
from sep28k.errors import InputError
from sep28k.io import Output, PathLike, escape_csv_formulas, validate_output_path
lazy from sep28k.baselines.best.plot import plot_events

PLOT_FORMATS = ("png", "svg", "pdf")
#: These hold the events of one recording.
_RECORDING_FORMATS = ("textgrid", "txt", *PLOT_FORMATS)
#: CSV under one of these suffixes would mislead the program that opens it.
_UNSUPPORTED_FORMATS = (
    *("eaf", "gz", "html", "jpeg", "jpg", "json", "jsonl"),
    *("parquet", "srt", "tsv", "vtt", "xlsx"),
)


def write_detections(
    path: PathLike | Output, found: Detections, table: str = "windows", *, overwrite: bool = False
) -> None:
    """Write the result of `detect` in the format that the file's suffix names.

    Args:
        path: `.TextGrid` (Praat), `.txt` (Audacity), or `.png`, `.svg` or `.pdf` (a plot) for the
            events of one recording; `.csv`, or `-` for standard output, for `table`.
        found: The result of `detect`.
        table: The table to write as CSV: `"windows"`, `"events"` or `"rates"`.
        overwrite: Whether an existing file may be replaced.

    Raises:
        InputError: If `path` exists, is one of the recordings or has an unsupported suffix, if its
            format needs one recording and there are several, or if the detector finds no events.
    """
    if table not in ("windows", "events", "rates"):
        raise InputError(f"table must be windows, events or rates, not {table!r}.")
    files = [*found.durations.index, *found.unreadable]
    output = validate_output_path(path, overwrite=overwrite, inputs=files, allow_stdout=True)
    match file_format := get_output_format(output, len(found.durations)):
        case "csv":
            rows = found.require_events() if table == "events" else getattr(found, table)
            rows = rows.astype({"type": "string"}) if table == "events" else rows
            rows = escape_csv_formulas(rows.assign(file=rows["file"].map(_escape_path)))
            output.write(rows.to_csv(index=False, lineterminator="\n"))
        case "textgrid":
            _write_textgrid(output, found.require_events(), found.durations.item())
        case "txt":
            lines = (
                f"{row.start_seconds:.6f}\t{row.stop_seconds:.6f}\t"
                f"{_format_event(row.type, row.score)}\n"
                for row in found.require_events().itertuples()
            )
            output.write("".join(lines))
        case _:
            with output.stage_file() as temporary_path:
                plot_events(found).savefig(temporary_path, format=file_format, dpi=120)


def get_output_format(output: Output, recording_count: int) -> str:
    """Return the format that `output` names, or raise `InputError` if it cannot be written."""
    suffix = (output.path or Path()).suffix.lower().removeprefix(".")
    if suffix in _UNSUPPORTED_FORMATS:
        raise InputError(
            f"{output.path}: choose a name that ends in .csv, .TextGrid or .txt, or for a plot, "
            ".png, .svg or .pdf."
        )
    if suffix not in _RECORDING_FORMATS:
        return "csv"
    if recording_count != 1:
        raise InputError(
            f"{output.path}: this format holds one recording, and there are {recording_count:,}. "
            "Give one at a time, or write all events to a .csv file with --events."
        )
    return suffix


def _write_textgrid(output: Output, events: pd.DataFrame, duration: float) -> None:
    """Write a tier for each type, since events of two types may overlap."""
    grid = Textgrid(0, duration)
    for label, rows in events.groupby("type", observed=False):
        texts = (_format_event(label, score) for score in rows["score"])
        entries = list(zip(rows["start_seconds"], rows["stop_seconds"], texts, strict=True))
        grid.addTier(IntervalTier(label, entries, 0, duration))
    with output.stage_file() as temporary_path:
        grid.save(os.fspath(temporary_path), "long_textgrid", includeBlankSpaces=True)


def _format_event(label: str, score: float) -> str:
    """Return an event's text, without tabs or line breaks."""
    return " ".join([*label.split(), f"{score:.2f}"])


def _escape_path(path: str) -> str:
    """Return an equivalent path that a spreadsheet does not evaluate as a formula."""
    path = path.encode(errors="replace").decode()
    return path if path[0].isalnum() or path[0] in "/.\\" else f"./{path}"
