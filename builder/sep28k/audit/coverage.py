"""Count the usable audio by show and split, and list the files that have a problem."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

import pandas as pd

from sep28k.audio import AudioIndex, EpisodeShift
from sep28k.corpus import UNKNOWN_SHOW
from sep28k.fetch import read_shifts
from sep28k.release import Release

_MAX_NAME_CANDIDATES = 50


class ClipCounts(TypedDict):
    """A number of `clips`, and how many of them have each kind of audio."""

    clips: int
    usable: int
    missing: int
    damaged: int
    misaligned: int


class AudioStatus(ClipCounts):
    """What `sep28k status --json` writes, after the counts of all clips.

    Attributes:
        shows: `show` and the five counts.
        splits: `config`, `split` and the five counts, if the clips are a release's.
        episodes: `show`, `episode`, `usable`, `misaligned` and `checked`, for those with audio.
        moved: The clips that were cut from re-edited episodes.
        damaged_files: `path`, `status`, the number of affected `clips`, and the first `clip_id`.
        unmatched_files: The `path` of audio that is no clip or episode, and an `expected` name.
        skipped_files: The paths of the files that are not audio.
        alignment: The rows of `check_alignment`, with `--deep`.
    """

    format: Literal["sep28k-status"]
    version: int
    shows: list[dict[str, Any]]
    splits: NotRequired[list[dict[str, Any]]]
    episodes: list[dict[str, Any]]
    moved: list[EpisodeShift]
    damaged_files: list[dict[str, Any]]
    unmatched_files: list[dict[str, str]]
    skipped_files: list[str]
    alignment: NotRequired[list[dict[str, Any]]]


def audio_status(index: AudioIndex) -> AudioStatus:
    """Summarize the audio that was found, as `sep28k status` does.

    Args:
        index: The result of `find_audio`.

    Returns:
        The counts by show and episode, and the damaged, unmatched and skipped files.
    """
    table = index.table
    shows = table["status"].groupby(index.episodes["show"], sort=False)
    damaged = table[~table["status"].isin(["usable", "missing", "misaligned"])]
    return {
        "format": "sep28k-status",
        "version": 1,
        **_count_statuses(table["status"]),
        "shows": [{"show": show, **_count_statuses(statuses)} for show, statuses in shows],
        "episodes": index.count_by_episode().query("usable + misaligned > 0").to_dict("records"),
        "moved": index.list_shifts() + read_shifts(index.directories, set(index.usable["clip_id"])),
        "damaged_files": [
            {"clip_id": rows["clip_id"].iloc[0], "status": status, "path": path, "clips": len(rows)}
            for (path, status), rows in damaged.groupby(["path", "status"], sort=False)
        ],
        "unmatched_files": _suggest_names(index) if index.unmatched_files and len(table) else [],
        "skipped_files": list(index.skipped_files),
    }


def count_by_split(
    release: Release, statuses: pd.Series, configs: Iterable[str]
) -> list[dict[str, Any]]:
    """Count each part's `statuses`, which are indexed by clip id; absent clips are missing."""
    return [
        {"config": config, "split": part, **_count_statuses(statuses.reindex(clip_ids))}
        for config in configs
        for part in release.configs[config]
        for clip_ids in [release.read_part(config, part, ["clip_id"])[0].to_pandas()]
    ]


def get_main_configs(release: Release) -> list[str]:
    """Return the default config, and the others that have a validation part and are not rebuilt."""
    holdout_configs = (
        name
        for name, parts in release.configs.items()
        if "validation" in parts and not name.endswith("_rebuilt")
    )
    return list(dict.fromkeys([release.default_config, *holdout_configs]))


def _count_statuses(statuses: pd.Series) -> ClipCounts:
    """Count the statuses of `find_audio`; a null is missing."""
    counts = Counter(statuses.fillna("missing").value_counts().to_dict())
    usable, missing, misaligned = counts["usable"], counts["missing"], counts["misaligned"]
    damaged = len(statuses) - usable - missing - misaligned
    return ClipCounts(
        clips=len(statuses), usable=usable, missing=missing, damaged=damaged, misaligned=misaligned
    )


def _suggest_names(index: AudioIndex) -> list[dict[str, str]]:
    """Pair each unmatched file with the most similar clip or episode name that has its numbers."""
    episodes = index.episodes.drop_duplicates().itertuples(index=False)
    episode_names = ("/".join(key).removeprefix(f"{UNKNOWN_SHOW}/") for key in episodes)
    names = [*index.table["clip_id"].tolist(), *episode_names]
    # The digits are joined, because a file's name may lack the separators between its numbers.
    names_by_digits = defaultdict(list)
    for name in names:
        for key in {_join_last_numbers(name, 2), "".join(re.findall("[0-9]+", name)[-2:])}:
            names_by_digits[key].append(name)
    get_bigrams = cache(lambda name: set(pairwise(re.sub(r"[\W_]", "", name.casefold()))))

    def suggest_name(path: Path) -> str:
        stem = re.sub(r" ?\(\d+\)$", "", path.stem)
        text = "_".join([*path.parts[-3:-1], stem]) if stem.isdigit() else stem
        last_digits = "".join(re.findall("[0-9]+", text)[-1:])
        keys = (_join_last_numbers(text, 2), last_digits, _join_last_numbers(text, 1))
        candidates = [n for key in keys for n in names_by_digits[key][:_MAX_NAME_CANDIDATES]]
        bigrams = get_bigrams(text)
        similarities = {
            name: len(bigrams & get_bigrams(name)) / (len(bigrams | get_bigrams(name)) or 1)
            for name in candidates or names[:1]
        }
        return max(similarities, key=similarities.__getitem__) + path.suffix

    return [{"path": path, "expected": suggest_name(Path(path))} for path in index.unmatched_files]


def _join_last_numbers(name: str, count: int) -> str:
    """Return the last `count` numbers in a name, without leading zeros or separators."""
    return "".join(number.lstrip("0") or "0" for number in re.findall("[0-9]+", name)[-count:])
