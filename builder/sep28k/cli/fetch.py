"""Download the episodes and cut their clips.

Clips are written losslessly as DIR/Show/Episode/Show_Episode_Clip.wav in the first --audio
directory. A rerun does only what is left. The exit status is 1 if a rerun may get more clips, if
there are none at all, or if an episode is a different recording. The clips of a re-edited episode
are cut at their new positions.
"""

import argparse
from pathlib import Path

lazy import pandas as pd

from sep28k.cli import options, status
from sep28k.errors import InputError, format_truncated_list
from sep28k.fetch import Limits
lazy from sep28k.audio import format_shift
lazy from sep28k.audit import count_by_split
lazy from sep28k.fetch import DIFFERENT_RECORDING, Job, fetch, plan_fetch
lazy from sep28k.release import Release, open_release


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    options.add_audio(parser)
    options.add_names(parser, "--show", "only these shows")
    options.add_names(parser, "--config", "only the episodes in these configs")
    parser.add_argument(
        "--from",
        dest="episode_directory",
        type=Path,
        metavar="DIR",
        help="episodes that you already have, named Show/Episode.mp3 or as in their URL",
    )
    for name, value_type, metavar, help_text in (
        ("connections", int, "N", "simultaneous connections per host"),
        ("timeout", float, "SECONDS", "time after which a connection has stalled"),
        ("attempts", int, "N", "consecutive attempts without progress"),
    ):
        default = getattr(Limits, name)
        parser.add_argument(
            f"--{name}", type=value_type, default=default, metavar=metavar, help=help_text
        )
    parser.add_argument("--dry-run", action="store_true", help="list what is left, and stop")
    options.add_release(parser)
    options.add_corpus(parser)


def run(args: argparse.Namespace) -> int:
    """Fetch the selected episodes, print the result, and return the exit status."""
    limits = Limits(args.connections, args.timeout, args.attempts)
    corpus = options.read_corpus_from_args(args, votes=False)
    release = open_release(args.release) if corpus.official or args.release else None
    if release and not release.clips()["clip_id"].isin(corpus.clips["clip_id"]).any():
        raise InputError(
            f"{args.release}: built from other tables; pass them as --labels and --episodes."
        )
    configs = status.resolve_configs(release, args.config) if release else []
    selection = {"shows": args.show, "episode_directory": args.episode_directory}
    if args.config:
        if release is None:
            raise InputError(
                "The configs of your own corpus are in its release; add --release DIR."
            )
        parts = (part for config in configs for part in release.splits(config).values())
        selection["clip_ids"] = {clip_id for part in parts for clip_id in part["clip_id"].tolist()}

    if args.dry_run:
        _print_plan(plan_fetch(args.audio, corpus, **selection))
        return 0
    result = fetch(args.audio, corpus, limits=limits, **selection)
    missing = result.missing
    print(
        f"Wrote {result.written_count:,} clips. {result.usable_count:,} of the "
        f"{result.usable_count + len(missing):,} selected clips are in {args.audio}."
    )
    shifts = [*map(format_shift, result.shifts)]
    status.print_list("Shifted, as their episode was re-edited", shifts)
    if result.unchecked_count:
        print(f"{result.unchecked_count:,} were cut at their offsets with no check of alignment.")
    if len(missing):
        _print_missing(missing, release, configs)
    is_failure = missing["transient"] | (missing["cause"] == DIFFERENT_RECORDING)
    return int(is_failure.any() or not result.usable_count)


def _print_plan(jobs: list[Job]) -> None:
    """Print each job's episode, clip count, availability and source."""
    for job in jobs:
        source = next(iter(job.local_files or job.urls), "(needs --from)")
        print(job.show, job.episode, len(job.missing_ids), job.availability, source, sep="\t")
    clip_count = sum(len(job.missing_ids) for job in jobs)
    print(f"{clip_count:,} clips of {len(jobs):,} episodes are left.")


def _print_missing(missing: pd.DataFrame, release: Release | None, configs: list[str]) -> None:
    """Print the missing clips by cause and by split, and how to get them."""
    print("\nMissing:")
    for (show, cause), clips in missing.groupby(["show", "cause"], sort=False):
        episodes = format_truncated_list(clips["episode"].unique().tolist(), 10)
        print(f"  {show} {episodes} ({len(clips):,} clips): {cause}.")
    if release:
        # Only selected clips count as lost, so they are marked with a status of their own.
        statuses = pd.Series("unreadable", index=missing["clip_id"])
        rows = [
            {name: row[name] for name in ("config", "split", "clips")} | {"lost": row["damaged"]}
            for row in count_by_split(release, statuses, configs)
            if row["damaged"]
        ]
        status.print_counts("Splits that lose clips", rows, "lost")
    if missing["transient"].any():
        print("\nSome errors are transient: run the same command again later.")
    elif (missing["cause"] == "HTTP 404").any():
        print("\nSome hosts answer 404 only temporarily, so a later run may get more clips.")
    show, episode = missing[["show", "episode"]].iloc[0]
    print(
        f"\nTo add an episode from another source, save it as DIR/{show}/{episode}.mp3 (or in "
        "another format, or under the name in its URL) and add --from DIR. Clips that are "
        "already cut can go anywhere in the audio directory."
    )
