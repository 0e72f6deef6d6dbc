"""Small corpora in SEP-28k's format, written as a user's CSV files."""

import numpy as np
import pandas as pd

from sep28k.corpus import UPSTREAM_NAMES, Timeline, read_corpus


def make_label_table(rows):
    """`rows` has Show, EpId and ClipId. Missing offsets and votes are filled in."""
    table = pd.DataFrame(rows)
    if "Start" not in table:
        table["Start"] = table["ClipId"] * 64000
    if "Stop" not in table:
        table["Stop"] = table["Start"] + 48000
    return table.assign(**{c: 0 for c in UPSTREAM_NAMES.values() if c not in table})


def write_corpus(directory, rows, episodes=None):
    labels_path, episodes_path = directory / "labels.csv", directory / "episodes.csv"
    make_label_table(rows).to_csv(labels_path, index=False)
    if episodes is not None:
        pd.DataFrame(episodes).to_csv(episodes_path, index=False)
    return read_corpus(labels_path, None if episodes is None else episodes_path)


def simulate_talk_shows(directory, episode_specs, seed=0, published=False, **columns):
    """Return a corpus, ECAPA-like vectors, and each clip's true speaker.

    An episode spec is (show, listed host, listed guest, {speaker: clip count}). With `published`,
    the table has correct within-episode clusters, of which the largest is named after the host.
    """
    rng = np.random.default_rng(seed)
    centroids = {
        speaker: rng.normal(size=192) for *_, counts in episode_specs for speaker in counts
    }
    rows, episodes, vectors, truth = [], [], [], []
    for number, (show, host, guest, counts) in enumerate(episode_specs):
        episodes.append(
            {"Show": show, "EpId": number, "host": host, "guest": guest, "num_spk": len(counts)}
        )
        session = {speaker: centroids[speaker] + 0.4 * rng.normal(size=192) for speaker in counts}
        turns = rng.permutation([name for name, count in counts.items() for _ in range(count)])
        for clip, speaker in enumerate(turns):
            rows.append({"Show": show, "EpId": number, "ClipId": clip})
            if published:
                is_largest = speaker == max(counts, key=counts.get)
                cluster = f"{number}_{list(counts).index(speaker)}"
                rows[-1]["speaker"] = host if is_largest else cluster
            vectors.append(session[speaker] + rng.normal(size=192))
            truth.append(str(speaker))
    corpus = write_corpus(directory, rows, pd.DataFrame(episodes).assign(**columns))
    return corpus, np.array(vectors, np.float32), np.array(truth)


def find_overlapping_pairs(clips):
    """Return the indices (i, j) of each pair of clips that share samples; i starts first."""
    timeline = Timeline.from_clips(clips)
    order = np.argsort(timeline.start, kind="stable")
    rank = np.arange(len(order))
    later_count = np.searchsorted(timeline.start[order], timeline.stop[order]) - rank - 1
    first = np.repeat(rank, later_count)
    step = np.arange(len(first)) - np.repeat(np.cumsum(later_count) - later_count, later_count)
    return order[first], order[first + step + 1]
