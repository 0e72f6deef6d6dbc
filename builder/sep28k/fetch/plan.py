"""Determine which episodes a fetch still needs, and the source of each."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pandas as pd
import xxhash

from sep28k.audio import AudioLike, find_audio, match_episode_files, resolve_audio, scan_directories
from sep28k.corpus import (
    EPISODE_COLUMNS,
    Corpus,
    get_availability,
    normalize_clip_name,
    rewrite_url,
)
from sep28k.errors import InputError, format_truncated_list
from sep28k.io import PathLike


@dataclass(frozen=True, eq=False)
class Job:
    """An episode that has clips without usable audio."""

    show: str
    episode: str
    clips: pd.DataFrame  # All of them, with `path`, a usable file, and `misaligned`, a wrong one.
    availability: str
    urls: tuple[str, ...]  # In the order in which to try them.
    local_files: tuple[Path, ...]  # The user's own copies, which take precedence over `urls`.

    @property
    def missing_ids(self) -> list[str]:
        """The clips without a usable file."""
        return self.clips["clip_id"][self.clips["path"].isna()].tolist()

    @property
    def key(self) -> str:
        """A name for the episode that is safe in any file system."""
        return xxhash.xxh3_128_hexdigest(f"{self.show}/{self.episode}".encode())


def plan_fetch(
    audio: AudioLike,
    corpus: Corpus,
    *,
    shows: Collection[str] = (),
    clip_ids: Collection[str] | None = None,
    episode_directory: PathLike | None = None,
) -> list[Job]:
    """List the episodes that `fetch` would process. No network is used, and nothing is written.

    Args:
        audio: As for `fetch`.
        corpus: As for `fetch`.
        shows: As for `fetch`.
        clip_ids: As for `fetch`.
        episode_directory: As for `fetch`.

    Returns:
        A job for each selected episode that has clips without usable audio.

    Raises:
        InputError: If the selection is invalid, or a directory to read does not exist.
    """
    audio = resolve_audio(audio)
    clips = select_clips(corpus, shows, clip_ids).reset_index(drop=True)
    clips = clips[[*EPISODE_COLUMNS, "clip_id", "start", "stop"]].assign(path=None, misaligned=None)
    if directories := audio.directories[0 if audio.directories[0].exists() else 1 :]:
        table = find_audio(replace(audio, path=directories), clips).table
        clip_files = table["path"].where(table["digest"].notna())  # An episode has no digest.
        clips["path"] = clip_files.where(table["status"] == "usable")
        clips["misaligned"] = clip_files.where(table["status"] == "misaligned")
    groups = clips.groupby(EPISODE_COLUMNS)
    pending = {key: rows for key, rows in groups if rows["path"].isna().any()}

    episodes = corpus.episodes
    keys = zip(episodes["show"], episodes["episode"], strict=True)
    urls = dict(zip(keys, episodes["url"].fillna(""), strict=True))
    local_files = _find_local_files(Path(episode_directory), urls) if episode_directory else {}
    return [
        Job(*key, pending[key], state, _list_urls(url, state), local_files.get(key, ()))
        for (key, url), state in zip(urls.items(), get_availability(episodes), strict=True)
        if key in pending
    ]


def select_clips(
    corpus: Corpus, shows: Collection[str] = (), clip_ids: Collection[str] | None = None
) -> pd.DataFrame:
    """Return every clip of the episodes that belong to `shows` and contain one of `clip_ids`."""
    clips = corpus.clips
    if clips["start"].isna().any():
        raise InputError("These clips have no offsets, so they cannot be cut from episodes.")
    if shows:
        names = {normalize_clip_name(show): show for show in clips["show"].unique()}
        if unknown := [show for show in shows if normalize_clip_name(show) not in names]:
            choices = format_truncated_list([*names.values()], 20)
            raise InputError(f"Unknown show {unknown[0]!r}. The shows are: {choices}.")
        clips = clips[clips["show"].isin([names[normalize_clip_name(show)] for show in shows])]
    if clip_ids is not None:
        is_requested = clips["clip_id"].isin(set(clip_ids))
        clips = clips[is_requested.groupby([clips["show"], clips["episode"]]).transform("any")]
    if clips.empty:
        raise InputError("No clip of the corpus is in both the selected configs and shows.")
    return clips


def parse_url_path(url: str) -> PurePosixPath:
    """Return a URL without its query and fragment, unquoted and in lower case."""
    return PurePosixPath(unquote(url.partition("#")[0].partition("?")[0]).lower())


def _list_urls(url: str, availability: str) -> tuple[str, ...]:
    """Return the URLs to try: the rewritten one, then the original unless it has moved."""
    if not url or availability == "account":
        return ()
    urls = [rewrite_url(url)] if availability == "moved" else [rewrite_url(url), url]
    return tuple(dict.fromkeys(urls))


def _find_local_files(
    directory: Path, urls: Mapping[tuple[str, str], str]
) -> dict[tuple[str, str], tuple[Path, ...]]:
    """Return each episode's files, named `Show/Episode.ext` or else as in its URL."""
    if not (directory := directory.expanduser()).is_dir():
        raise InputError(f"{directory}: the episode directory does not exist.")
    keys_by_stem = defaultdict(list)
    for key, url in urls.items():
        keys_by_stem[parse_url_path(url).stem].append(key)

    paths = sorted(scan_directories([directory]).audio_files)
    matches, ranked = match_episode_files(paths, urls), defaultdict(list)
    for name, path in zip(paths, map(Path, paths), strict=True):
        if name in matches:
            ranked[matches[name]].append((0, path))
        elif len(keys := keys_by_stem.get(path.stem.lower(), [])) == 1:
            # TalkBank has an interview and a reading under each name, in two directories.
            has_same_parent = path.parent.name.lower() == parse_url_path(urls[keys[0]]).parent.name
            ranked[keys[0]].append((1 if has_same_parent else 2, path))
    return {
        key: tuple(path for rank, path in files if rank == min(files)[0])
        for key, files in ranked.items()
    }
