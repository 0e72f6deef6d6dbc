"""Write an HTML report on a release's speakers and splits, and on results."""

import argparse

from sep28k.cli import options
lazy from sep28k.report import write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sep28k report`."""
    parser.add_argument("--out", default="report.html", metavar="FILE", help="the page to write")
    parser.add_argument(
        "--results",
        action="extend",
        nargs="*",
        metavar="PATH",
        help="JSON files from baseline or score, or directories; without it, the shipped results",
    )
    options.add_names(parser, "--config", "audit only these configs")
    parser.add_argument("--parts", metavar="DIR", help="also write the tables and figures as files")
    options.add_overwrite(parser)
    options.add_release(parser)


def run(args: argparse.Namespace) -> None:
    """Write the report."""
    write_report(
        args.release,
        args.out,
        args.results,
        configs=args.config,
        parts=args.parts,
        overwrite=args.overwrite,
    )
    print(f"Wrote {args.out}" + (f", and its parts to {args.parts}." if args.parts else "."))
