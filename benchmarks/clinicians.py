"""Frame F1 of events against the three clinicians of CASA, on FluencyBank's clips.

A frame of 40 ms is dysfluent if its centre lies in an event of at least two clinicians. Clips are
scored one by one, and all their frames are pooled. CASA marks no interjections.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from sep28k.corpus import SAMPLE_RATE
from sep28k.features import FRAME_RATE

CLINICIANS = ("A1", "A2", "A3")
#: This interview's clips are 6 s away from their published offsets.
MISALIGNED_EPISODE = "109"


def read_clinician_masks(
    casa_directory: Path, episodes_path: Path, clips: pd.DataFrame
) -> dict[str, np.ndarray]:
    """Return a (clinicians, frames) mask for each of `clips` whose interview CASA annotates."""
    events = pd.read_csv(casa_directory / "data/Voices-AWS/interview/total_dataset.csv")
    episodes = pd.read_csv(episodes_path, header=None, dtype=str, skipinitialspace=True)
    media_files = {episode: Path(url).stem for episode, url in episodes[[1, 2]].to_numpy()}
    intervals = {
        key: rows[["start", "end"]].to_numpy() / 1_000
        for key, rows in events.groupby(["media_file", "annotator"])
    }
    masks = {}
    for clip in clips[clips["episode"] != MISALIGNED_EPISODE].itertuples():
        if (media_files[clip.episode], CLINICIANS[0]) in intervals:
            frame_count = (clip.stop - clip.start) * FRAME_RATE // SAMPLE_RATE
            masks[clip.clip_id] = np.stack(
                [
                    mark_frames(
                        intervals[media_files[clip.episode], clinician] - clip.start / SAMPLE_RATE,
                        frame_count,
                    )
                    for clinician in CLINICIANS
                ]
            )
    return masks


def mark_frames(intervals: np.ndarray, frame_count: int) -> np.ndarray:
    """Return the mask of frames whose centre lies in any (start, stop) row, in seconds."""
    centres = (np.arange(frame_count)[:, None] + 0.5) / FRAME_RATE
    return ((centres >= intervals[:, 0]) & (centres < intervals[:, 1])).any(axis=1)


def compute_frame_f1(expected: np.ndarray, predicted: np.ndarray) -> float:
    """Return the F1 of two boolean masks."""
    return float(2 * (expected & predicted).sum() / (expected.sum() + predicted.sum()))
