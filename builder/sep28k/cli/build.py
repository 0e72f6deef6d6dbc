"""Write a release directory that stock load_dataset(DIR, CONFIG) opens."""

import argparse

from sep28k.cli import options
lazy from sep28k.io import DisplayTable, render_table
lazy from sep28k.release import build_release


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="new, empty, or an unchanged earlier release"
    )
    options.add_overwrite(parser)
    parser.add_argument(
        "--speakers",
        metavar="FILE",
        help="speaker labels that replace all others; new splits become the *_custom configs",
    )
    parser.add_argument(
        "--only-listed",
        action="store_true",
        help="accept a --speakers file that leaves most clips without a speaker",
    )
    parser.add_argument(
        "--corrections",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="changed speaker labels, from `sep28k review` or `sep28k speakers`; "
        "no clip moves to another part",
    )
    options.add_corpus(parser)


def run(args: argparse.Namespace) -> None:
    """Build the release and print a summary."""
    corpus = options.read_corpus_from_args(args)
    for note in corpus.notes:
        print(note)
    release = build_release(
        args.out,
        corpus,
        args.speakers,
        corrections=args.corrections,
        only_listed=args.only_listed,
        overwrite=args.overwrite,
    )
    default = release.default_config
    if corrections := release.manifest.get("corrections"):
        print(*corrections["summary"], sep="\n")
        if rows := [row for row in corrections["rows"] if row["config"] == default]:
            print(render_table(DisplayTable("", [*rows[0]], [[*row.values()] for row in rows], 3)))

    def format_sizes(config: str) -> str:
        return ", ".join(f"{count:,} {part}" for part, count in release.configs[config].items())

    configs = f"{len(release.configs)} config{'s' * (len(release.configs) > 1)}"
    print(f"Wrote release {release.version} with {configs} to {args.out}.")
    for name in corpus.splits:
        print(f"Your split is the config {name}_custom: {format_sizes(f'{name}_custom')}.")
    arguments = f"{str(release.directory)!r}, {default!r}"
    print(f"Open it with datasets.load_dataset({arguments}): {format_sizes(default)}.")
