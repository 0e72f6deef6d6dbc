"""Check a config, or your own split, for leaks and imbalance.

Exits with 1 if splits share a voice or audio, and with 2 if that could not be checked.
"""

import argparse

from sep28k.cli import encoder_options, options
lazy from sep28k.audit import as_text, audit
lazy from sep28k.io import validate_output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "target",
        nargs="+",
        metavar="SPLIT",
        help="a config; a table of clips and their splits; or a file per split, or their directory",
    )
    parser.add_argument("--column", metavar="NAME", help="the table's column of splits")
    options.add_json(
        parser, "also write the audit to FILE as JSON; with no FILE, print JSON instead of text"
    )
    options.add_overwrite(parser)
    options.add_audio(parser, required=False)
    options.add_release(parser)
    options.add_filters(parser)
    encoder_options.add_encoder(parser, ("ecapa",))


def run(args: argparse.Namespace) -> int:
    """Print the audit, and return the exit status."""
    output = args.json and validate_output_path(
        args.json, overwrite=args.overwrite, inputs=[*args.target, args.release], allow_stdout=True
    )
    result = audit(
        args.target,
        release=args.release,
        filters=options.get_filters(args),
        audio=args.audio,
        encoder=encoder_options.create_encoder(args) if args.audio else None,
        column=args.column,
    )
    if output:
        output.write_json(result)
    if args.json != "-":
        print(as_text(result))
    return 1 if result["leaks"] else 0 if result["passed"] else 2
