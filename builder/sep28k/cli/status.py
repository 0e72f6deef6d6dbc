"""Show which clips are usable, missing, damaged or misaligned, by show and split.

--deep also compares overlapping clips and voices, and then exits with status 1 if the audio of any
episode is not what was labelled.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from sep28k.cli import encoder_options, options
from sep28k.errors import InputError, Sep28kError, format_truncated_list
from sep28k.io import DisplayTable, render_table, validate_output_path
lazy from sep28k.audio import CHECKS, check_alignment, find_audio, format_shift
lazy from sep28k.audit import AudioStatus, audio_status, count_by_split, get_main_configs
lazy from sep28k.features import embed
lazy from sep28k.release import Release, open_release
lazy from sep28k.splits import resolve_config_names

_MAX_LISTED_LINES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    options.add_audio(parser)
    options.add_names(parser, "--config", "configs to count, or 'all'; else the main ones")
    options.add_json(parser, "write everything as JSON, to FILE or else instead of the tables")
    options.add_overwrite(parser)
    parser.add_argument("--deep", action="store_true", help="also compare overlaps and voices")
    parser.add_argument(
        "--no-voices", action="store_true", help="skip the slow part of --deep, which uses ECAPA"
    )
    encoder_options.add_encoder(parser, ["ecapa"])
    options.add_release(parser)
    options.add_corpus(parser)


def run(args: argparse.Namespace) -> int:
    """Print or write the status, and return 1 if a check of `--deep` found a fault."""
    has_own_tables = args.labels or args.episodes
    if has_own_tables and (args.release or args.config):
        raise InputError("Splits are in a release: pass --release DIR instead of --labels.")
    release = None if has_own_tables else open_release(args.release)
    inputs = [args.labels, args.episodes, release and release.directory]
    output = args.json and validate_output_path(
        args.json, overwrite=args.overwrite, inputs=inputs, allow_stdout=True
    )
    clips = release.clips() if release else options.read_corpus_from_args(args, votes=False).clips
    configs = resolve_configs(release, args.config) if release else []
    encoder = None
    if args.deep and not args.no_voices:
        try:
            encoder = encoder_options.create_encoder(args)
        except Sep28kError as error:  # The other checks need no model, and find more faults.
            print(f"Voices are not checked. {error}", file=sys.stderr)

    index = find_audio(args.audio, clips)
    status = audio_status(index)
    if release:
        statuses = index.table.set_index("clip_id")["status"]
        status["splits"] = count_by_split(release, statuses, configs)
    if args.deep:
        try:
            voices = None if encoder is None else lambda rows: embed(rows, encoder)
            checks = check_alignment(index, clips, voices=voices)
        except Sep28kError as error:  # The model's weights are loaded on first use.
            print(f"Voices are not checked. {error}", file=sys.stderr)
            checks = check_alignment(index, clips)
        status["alignment"] = checks.to_dict("records")
    if output:
        output.write_json(status)
    if args.json != "-":
        print(index.format_summary())
        _print_status(status)
    return int(any(check["suspect"] for check in status.get("alignment", [])))


def resolve_configs(release: Release, names: Sequence[str]) -> list[str]:
    """Return the configs that `--config` names, or the main ones if it names none."""
    if "all" in names:
        return list(release.configs)
    configs = (config for name in names for config in resolve_config_names(release, name).values())
    return list(dict.fromkeys(configs)) or get_main_configs(release)


def print_counts(title: str, rows: Sequence[Mapping[str, Any]], share_column: str) -> None:
    """Print names and counts, and `share_column` as a percentage of `clips`, if there are rows."""
    if rows:
        headers = [*rows[0], f"% {share_column}"]
        cells = [[*row.values(), f"{row[share_column] / max(row['clips'], 1):.1%}"] for row in rows]
        print(f"\n{render_table(DisplayTable(title, headers, cells, headers.index('clips')))}")


def print_list(title: str, lines: Sequence[str]) -> None:
    """Print the first of `lines` under a title, if there are any."""
    if lines:
        print(f"\n{title}:", *lines[:_MAX_LISTED_LINES], sep="\n  ")
    if len(lines) > _MAX_LISTED_LINES:
        print(f"  and {len(lines) - _MAX_LISTED_LINES:,} more, which `sep28k status --json` lists.")


def _print_status(status: AudioStatus) -> None:
    """Print the counts, then the files and episodes that have a problem."""
    print_counts("", status["shows"], "usable")
    print_counts("", status.get("splits", []), "usable")
    print_list(
        "Damaged files, which are excluded; `sep28k fetch` downloads their clips again",
        [
            f"{file['status']:<10}  {file['path']}"
            + (f" ({file['clips']} clips)" if file["clips"] > 1 else "")
            for file in status["damaged_files"]
        ],
    )
    print_list(
        "Audio files that match no clip or episode",
        [f"{f['path']} (expected a name like {f['expected']})" for f in status["unmatched_files"]],
    )
    if status["skipped_files"]:
        print(f"\nSkipped, as not audio: {format_truncated_list(status['skipped_files'])}")
    print_list("Shifted, as their episode was re-edited", [*map(format_shift, status["moved"])])
    episodes = status["episodes"]
    print_list(
        "Misaligned clips, which are excluded",
        [f"{e['show']} {e['episode']}: {e['misaligned']:,}" for e in episodes if e["misaligned"]],
    )
    checked_count = sum(bool(episode["checked"] or episode["misaligned"]) for episode in episodes)
    if checked_count:
        print(f"\nEpisodes checked by their pauses: {checked_count:,} of {len(episodes):,}.")
    if unchecked_count := len(episodes) - checked_count:
        print(f"\nEpisodes with audio whose alignment could not be checked: {unchecked_count:,}.")
    if "alignment" in status:
        checks = status["alignment"]
        counts = (f"{sum(c['check'] == name for c in checks):,} by {name}" for name in CHECKS[1:])
        print(f"Episodes with enough clips to check: {' and '.join(counts)}.")
        print_list(
            "Probably not the audio that was labelled; replace these episodes' clips",
            [f"{c['show']} {c['episode']}: {c['fault']}." for c in checks if c["suspect"]],
        )
