"""Write an HTML page for listening to the speaker labels, or to a system's errors.

The page plays your audio files in place, and needs no server or network. The corrections that it
downloads are the input of `sep28k build --corrections`.
"""

import argparse

from sep28k.cli import options
from sep28k.cli.score import add_prediction_arguments, get_prediction_options
from sep28k.filters import Filters
lazy from sep28k.review import write_review


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sep28k review`."""
    parser.add_argument(
        "split",
        nargs="?",
        metavar="SPLIT",
        help="a config or a split file; without it, the release's default config is used",
    )
    options.add_audio(parser)
    parser.add_argument("--out", default="review.html", metavar="FILE", help="the page to write")
    options.add_overwrite(parser)
    parser.add_argument("--column", metavar="NAME", help="the column of parts in a split file")
    options.add_release(parser)
    parser.add_argument(
        "--predictions", metavar="FILE", help="also play the errors of these predictions for SPLIT"
    )
    parser.add_argument(
        "--split",
        dest="part",
        choices=("test", "validation"),
        default="test",
        help="the part that the predictions are for",
    )
    add_prediction_arguments(parser)
    options.add_task(parser, default=None)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    """Write the page, and print what it contains."""
    values = get_prediction_options(args) | {"task": args.task, "min_votes": args.min_votes}
    values["filters"] = options.get_filters(args)
    unset: tuple[object, ...] = (None, [], Filters())
    given = {name: v for name, v in values.items() if v is not False and v not in unset}
    page = write_review(
        args.audio,
        args.out,
        args.split,
        release=args.release,
        column=args.column,
        predictions=args.predictions,
        part=args.part,
        overwrite=args.overwrite,
        **given,
    )
    errors = f", and {page.errors:,} errors of {args.predictions}" if args.predictions else ""
    print(
        f"Wrote {args.out}, which plays {page.clips:,} clips of {page.voices:,} voices, a queue of "
        f"{page.queued:,} uncertain labels{errors}.\n"
        f"Open it in a browser: {page.path.absolute().as_uri()}"
    )
