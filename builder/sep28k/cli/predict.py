"""Find dysfluencies in audio or video files.

Without DETECTOR, a file from `sep28k baseline --save`, the shipped detector is used. The result is
a CSV table with a row for each window of 3 s or, with --events, for each event. An --out that ends
in .TextGrid (Praat) or .txt (Audacity) holds the events of one recording. The exit status is 1 if
a file could not be read.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from sep28k.cli.encoder_options import add_encoder, get_encoder_options
from sep28k.cli.options import add_overwrite
from sep28k.errors import InputError
lazy from sep28k.audio import MEDIA_SUFFIXES, has_audio_stream
lazy from sep28k.baselines import load_detector
lazy from sep28k.baselines.best.detections import NO_EVENTS_MESSAGE, Detections
lazy from sep28k.baselines.best.events import FrameDetector
lazy from sep28k.baselines.best.output import PLOT_FORMATS, get_output_format, write_detections
lazy from sep28k.baselines.best.recordings import detect, find_recordings
lazy from sep28k.baselines.registry import SHIPPED_DETECTOR
lazy from sep28k.io import DisplayTable, Output, render_table, validate_output_path

#: With more files than this, only the overall rates are printed.
_MAX_PRINTED_FILES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.usage = "%(prog)s [DETECTOR] AUDIO [AUDIO ...] [options]"
    parser.add_argument("first", metavar="AUDIO", help="a file or directory, or first DETECTOR")
    # With nargs="*", argparse would take these to be absent whenever an option precedes them.
    parser.add_argument("others", nargs="+", default=[], help=argparse.SUPPRESS).required = False
    parser.add_argument(
        "--out", default="-", metavar="FILE", help=".csv, .TextGrid or .txt; - prints CSV"
    )
    parser.add_argument("--events", action="store_true", help="events in the CSV, not windows")
    parser.add_argument(
        "--rates", metavar="FILE", help="each file's events a minute and dysfluent share, as CSV"
    )
    parser.add_argument(
        "--plot", metavar="FILE", help="one recording's events on a timeline: .png, .svg or .pdf"
    )
    parser.add_argument(
        "--hop",
        type=float,
        default=3.0,
        metavar="SECONDS",
        help="from one window's start to the next; 1.5 takes twice as long and finds more events",
    )
    add_overwrite(parser)
    add_encoder(parser, ("whisper", "w2v2"), default="the detector's")


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    is_own = _is_detector(Path(args.first).expanduser(), has_others=bool(args.others))
    if is_own and not args.others:
        raise InputError(f"{args.first}: this is a detector; name audio files after it.")
    path = Path(args.first).expanduser() if is_own else SHIPPED_DETECTOR
    files = find_recordings(args.others if is_own else [args.first, *args.others])
    outputs = _validate_outputs(args, path, files)
    needs_events = any(table != "windows" for _, table in outputs)

    detector = load_detector(path, get_encoder_options(args))
    if needs_events and not isinstance(detector, FrameDetector):
        raise InputError(f"{path}: {NO_EVENTS_MESSAGE}")
    print(_describe_detector(detector, is_own=is_own), file=sys.stderr)
    detections = detect(detector, files, hop=args.hop)
    if detections.windows.empty:
        raise InputError("None of the audio files could be read.")
    for output, table in outputs:
        write_detections(output, detections, table)
    if needs_events:
        print(render_table(_build_rates_table(detections)), file=sys.stderr)
    return int(bool(detections.unreadable))


def _validate_outputs(
    args: argparse.Namespace, detector_path: Path, files: list[str]
) -> list[tuple[Output, str]]:
    """Return each requested output, with the name of its table."""
    outputs: list[tuple[Output, str]] = []

    def add_output(name: str, table: str, formats: tuple[str, ...] = ()) -> None:
        inputs = [detector_path, *files, *(output for output, _ in outputs)]
        output = validate_output_path(
            name, overwrite=args.overwrite, inputs=inputs, allow_stdout=True
        )
        file_format = get_output_format(output, len(files))
        if formats and file_format not in formats:
            raise InputError(f"{name}: choose a name that ends in .{' or .'.join(formats)}.")
        outputs.append((output, table if file_format == "csv" else "events"))

    add_output(args.out, "events" if args.events else "windows")
    if args.rates:
        add_output(args.rates, "rates", ("csv",))
    if args.plot:
        add_output(args.plot, "events", PLOT_FORMATS)
    return outputs


def _is_detector(path: Path, *, has_others: bool) -> bool:
    """Return whether the first argument names a detector, which may have any name."""
    if path.is_dir() or path.suffix.lower() in MEDIA_SUFFIXES:
        return False
    if not has_others:
        return path.suffix == ".safetensors" and path.exists()
    # A damaged or mistyped detector must be an error, and never select the shipped one.
    return not has_audio_stream(path)


def _describe_detector(detector: Any, *, is_own: bool) -> str:
    """Return the detector's provenance and licence, with the disclaimer."""
    if not (trained_on := detector.trained_on):
        return "This detector does not list its training clips. It is not a clinical tool."
    return (
        f"{'This' if is_own else 'The shipped'} detector was trained on "
        f"{len(trained_on['clips']):,} clips of {trained_on['split']}"
        + ("" if is_own else ", from English podcasts of adults who stutter")
        + (f"; licence: {trained_on['licence']}" if trained_on.get("licence") else "")
        + ". It is not a clinical tool."
    )


def _build_rates_table(detections: Detections) -> DisplayTable:
    """Return the rates of each file, and of all files together."""
    rates = detections.rates.set_index("file")
    minutes = rates.pop("minutes")
    rows = [(file, minutes[file], row) for file, row in rates.iterrows()]
    if len(rows) > 1:
        overall = ("all", minutes.sum(), minutes @ rates / minutes.sum())
        rows = [*rows, overall] if len(rows) <= _MAX_PRINTED_FILES else [overall]
    formats = {name: ".1%" if name.endswith("_share") else ".1f" for name in rates}
    return DisplayTable(
        "Events a minute, and shares of time",
        [
            "file",
            "minutes",
            *(name.removesuffix("_per_minute").replace("_", " ") for name in rates),
        ],
        [
            [file, f"{total:.1f}", *(format(row[name], spec) for name, spec in formats.items())]
            for file, total, row in rows
        ],
        note="The events are model-labelled: no person timed these or any training event.",
    )
