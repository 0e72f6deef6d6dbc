"""The result of searching audio directories for a corpus's clips."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import pandas as pd

from sep28k.corpus import EPISODE_COLUMNS, UNKNOWN_SHOW
from sep28k.errors import InputError, format_truncated_list

logger = logging.getLogger(__name__)

#: The possible statuses of a clip's audio, best first.
STATUSES = ("usable", "misaligned", "short", "long", "silent", "empty", "unreadable", "missing")


class EpisodeShift(TypedDict):
    """The number of an episode's `clips` that were found `seconds` after their offsets."""

    show: str
    episode: str
    seconds: float
    clips: int


def format_shift(shift: EpisodeShift) -> str:
    """Return a shift as text, such as "12 clips of HVSA 3 by +6.02 s"."""
    return "{clips:,} clips of {show} {episode} by {seconds:+.2f} s".format(**shift)


@dataclass(frozen=True)
class AudioIndex:
    """The audio of each clip, from `find_audio`.

    Attributes:
        directories: The directories that were searched.
        table: One row per clip, in the given order: clip_id, status, path (the user's own file
            if the clip is not usable), digest, shift (the clip's delay in its whole episode, in
            seconds) and checked (its pauses confirm that it is aligned).
        episodes: The show and episode of each row.
        unmatched_files: The audio files that match no requested or official clip or episode.
        skipped_files: The files that are not audio.
    """

    directories: tuple[Path, ...]
    table: pd.DataFrame
    episodes: pd.DataFrame
    unmatched_files: tuple[str, ...] = ()
    skipped_files: tuple[str, ...] = ()

    @property
    def usable(self) -> pd.DataFrame:
        """The usable clips' clip_id, path and digest, which is a hash of the decoded samples."""
        rows = self.table[self.table["status"] == "usable"]
        return rows[["clip_id", "path", "digest"]].reset_index(drop=True)

    def count_by_episode(self) -> pd.DataFrame:
        """Return each show and episode with its numbers of usable, misaligned and checked clips."""
        flags = {status: self.table["status"] == status for status in ("usable", "misaligned")}
        rows = self.episodes.assign(**flags, checked=self.table["checked"])
        return rows.groupby(EPISODE_COLUMNS, sort=False, as_index=False).sum()

    def list_shifts(self) -> list[EpisodeShift]:
        """Return the nonzero shifts of the clips that were cut from whole episodes."""
        shifted = self.episodes.assign(shift=self.table["shift"])[self.table["shift"] != 0]
        return [
            EpisodeShift(show=show, episode=episode, seconds=float(seconds), clips=int(count))
            for (show, episode, seconds), count in shifted.value_counts().sort_index().items()
        ]

    def format_summary(self) -> str:
        """Return a message that counts the clips by status and names the re-edited episodes."""
        counts = self.table["status"].value_counts()
        excluded = ", ".join(f"{counts[s]:,} {s}" for s in STATUSES[1:] if s in counts)
        text = (
            f"{counts.get('usable', 0):,} of {len(self.table):,} clips have usable audio in "
            + ", ".join(map(str, self.directories))
            + (f"; excluded: {excluded}." if excluded else ".")
        )
        if shifts := [*map(format_shift, self.list_shifts())]:
            text += f" In re-edited episodes, shifted {format_truncated_list(shifts)}."
        misaligned = self.episodes[self.table["status"] == "misaligned"].drop_duplicates()
        if names := (misaligned["show"] + " " + misaligned["episode"]).tolist():
            text += (
                f" The misaligned clips, of {format_truncated_list(names)}, are not the audio that "
                "was labelled: `sep28k fetch` cuts them again where it can, and --no-align "
                "(align=False) keeps them."
            )
        return text

    def require_usable(self) -> pd.DataFrame:
        """Log the summary and return `usable`, or raise `InputError` if no clip is usable."""
        usable, summary = self.usable, self.format_summary()
        if usable.empty:
            if len(self.table) and self.table["path"].isna().all():
                show, episode = self.episodes.iloc[0]
                name = episode if show == UNKNOWN_SHOW else f"{show}/{episode}"
                summary += (
                    f" Expected clips such as {self.table['clip_id'].iloc[0]}.wav, or whole "
                    f"recordings such as {name}.wav, at any depth and in any audio format."
                )
            raise InputError(summary)
        is_unchanged = len(usable) == len(self.table) and not self.table["shift"].any()
        logger.log(logging.INFO if is_unchanged else logging.WARNING, "%s", summary)
        return usable
