"""Write a split as CSV, or as SpeechBrain or lhotse manifests."""

import argparse

from sep28k.audio import resolve_audio
from sep28k.cli import options
from sep28k.export import FORMATS
from sep28k.io import settings
lazy from sep28k.export import export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "config",
        nargs="*",
        metavar="SPLIT",
        help="a config, lopo, or your own split's files or directory; else the default config",
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="directory for the files")
    parser.add_argument(
        "--format",
        choices=FORMATS,
        default="csv",
        help="speechbrain and lhotse need --audio or SEP28K_AUDIO",
    )
    parser.add_argument("--column", metavar="NAME", help="the column of parts in your own file")
    options.add_overwrite(parser)
    options.add_audio(parser, required=False, environment=False)
    options.add_release(parser)
    options.add_task(parser, default=None)
    options.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    """Export the split and print each file's clip count."""
    audio, default_audio = args.audio, settings.get_environment_path("SEP28K_AUDIO")
    # Audio excludes clips, so a format that does not need it gets it only on request.
    if audio is None and default_audio and FORMATS[args.format].needs_audio:
        audio = resolve_audio(default_audio, align=args.align)
    clip_counts = export(
        args.release,
        args.config or None,
        args.out,
        args.format,
        audio,
        options.get_filters(args),
        task=args.task,
        min_votes=args.min_votes,
        column=args.column,
        overwrite=args.overwrite,
    )
    for path, clip_count in clip_counts.items():
        print(f"{path}: {clip_count:,} clips")
