"""Find the clips of one episode that contain the same samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Timeline:
    """Every clip's span on one axis, on which the episodes are concatenated.

    A clip without offsets lies after them all, and overlaps only another row of the same clip.
    """

    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def from_clips(cls, clips: pd.DataFrame) -> Timeline:
        """Build the timeline from clip_id, show, episode, start and stop."""
        episode = clips.groupby(["show", "episode"], sort=False).ngroup().to_numpy(np.int64)
        start, stop = (clips[c].fillna(0).to_numpy(np.int64) for c in ("start", "stop"))
        shift = episode * stop.max(initial=0)
        start, stop = start + shift, stop + shift
        if (no_offsets := clips["start"].isna().to_numpy()).any():
            start[no_offsets] = stop.max() + pd.factorize(clips["clip_id"][no_offsets])[0]
            stop[no_offsets] = start[no_offsets] + 1
        return cls(start, stop)

    def __getitem__(self, rows: np.ndarray) -> Timeline:
        return Timeline(self.start[rows], self.stop[rows])

    def count_overlapping_pairs(self) -> int:
        """Return how many pairs of clips share a sample, without listing them."""
        size = len(self.start)
        disjoint_count = np.searchsorted(np.sort(self.stop), self.start, "right").sum()
        return size * (size - 1) // 2 - int(disjoint_count)

    def find_overlapping(self, mask: np.ndarray) -> np.ndarray:
        """Return which clips share a sample with a clip in `mask`."""
        order = np.argsort(self.start[mask])
        latest_stop = np.maximum.accumulate(np.append(0, self.stop[mask][order]))
        return latest_stop[np.searchsorted(self.start[mask][order], self.stop)] > self.start

    def remove_overlaps(self, parts: np.ndarray, precedence: Sequence[int]) -> np.ndarray:
        """Return `parts` with -1 for each clip that overlaps a kept clip of a preceding part."""
        parts, kept = parts.copy(), np.zeros(len(parts), bool)
        for part in precedence:
            parts[(parts == part) & self.find_overlapping(kept)] = -1
            kept |= parts == part
        return parts
