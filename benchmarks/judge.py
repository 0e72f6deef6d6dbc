"""Score speaker labels and splits against the voices that `sep28k audit --audio` clusters.

Half of the episodes, chosen by a hash, are for development. The other half are only reported.
"""

import hashlib

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment


def hash_name(name):
    """Return an integer for `name` that no library version can change."""
    return int.from_bytes(hashlib.blake2b(f"2027:{name}".encode(), digest_size=8).digest())


def match_labels(expected, actual):
    """Return whether each clip is correct under the best one-to-one matching of labels."""
    rows, columns = (pd.factorize(np.asarray(labels, object))[0] for labels in (expected, actual))
    counts = np.zeros((rows.max() + 1, columns.max() + 2))
    np.add.at(counts, (rows, columns), 1)
    counts[:, -1] = 0  # A clip without a label matches nothing.
    matched_rows, matched_columns = linear_sum_assignment(counts, maximize=True)
    partner = np.full(len(counts), -2)
    partner[matched_rows] = matched_columns
    return partner[rows] == columns


def build_reference(corpus, voices):
    """Return the clips with an acoustic voice, with the columns voice, is_host and half.

    `is_host` is null unless the episode table lists one host for the whole show.
    """
    clips = corpus.clips.join(voices.clips["voice"].dropna(), on="clip_id", how="inner")
    host_counts = corpus.episodes.groupby("show")["host"].nunique()
    episode_counts = clips.groupby(["show", "voice"])["episode"].nunique()
    host = episode_counts.groupby("show").idxmax().str[1][host_counts == 1]
    is_held_out = (clips["show"] + "_" + clips["episode"]).map(lambda name: hash_name(name) % 2)
    return clips.assign(
        is_host=clips["voice"] == clips["show"].map(host).astype("string"),
        half=np.where(is_held_out, "held_out", "development"),
    ).reset_index(drop=True)


def score_labels(reference, speaker, is_host):
    """Score `speaker` and `is_host`, which have one value for each row of `reference`."""
    has_host = reference["is_host"].notna().to_numpy()
    expected = reference["is_host"].isin([True]).to_numpy()
    actual = np.asarray(is_host.isin([True]))
    return {
        "clips": len(reference),
        "host_clips": int(has_host.sum()),
        "host_flag": (actual == expected)[has_host].mean() if has_host.any() else None,
        "host_recall": actual[expected].mean() if expected.any() else None,
        "matched": match_labels(reference["voice"], speaker).mean(),
    }
