"""Rank clips by the expected leak that an error in their speaker label would cause."""

import numpy as np
import pandas as pd

MAX_QUEUE_LENGTH = 500
_MAX_CANDIDATES, _MAX_HOSTS = 4, 2
#: Labels without a confidence are ranked by their cost alone.
_DEFAULT_CONFIDENCE = 0.9


def rank_label_errors(clips: pd.DataFrame) -> dict[int, list[str]]:
    """Rank the playable clips by the probability of a wrong label times the cost of that error.

    The probability is divided among the episode's other voices by their size; a host who is not
    among them counts as one clip. The cost is 1 if that voice is in another split, and 2 if either
    split is `test`.

    Args:
        clips: The labelled clips, with the release's columns, `split` and `has_audio`.

    Returns:
        The alternative voices of each queued clip by its index, highest expected cost first.
    """
    known = clips[~clips["speaker_source"].isin(["none"])]
    reviewable = clips[clips["has_audio"] & ~clips["speaker_source"].isin(["correction"])]
    in_episode = _find_largest_voices(known, ["show", "episode"], _MAX_CANDIDATES + 1)
    hosts = _find_largest_voices(known[known["is_host"].isin([True])], ["show"], _MAX_HOSTS)

    rows = reviewable[["show", "episode", "speaker", "split"]].reset_index(names="row")
    pairs = pd.concat(
        [rows.merge(in_episode, on=["show", "episode"]), rows.merge(hosts.assign(count=1))],
        ignore_index=True,
    )
    pairs = pairs[pairs["candidate"] != pairs["speaker"]].drop_duplicates(["row", "candidate"])
    pairs = pairs.groupby("row").head(_MAX_CANDIDATES)

    splits = clips[["speaker", "split"]].value_counts().reset_index().drop_duplicates("speaker")
    split, other = pairs["split"], pairs["candidate"].map(splits.set_index("speaker")["split"])
    is_leak = split.notna() & other.notna() & (split.fillna("") != other.fillna(""))
    cost = is_leak.astype(int) * (1 + (split.isin(["test"]) | other.isin(["test"])))
    share = pairs["count"] / pairs.groupby("row")["count"].transform("sum")
    cost = (cost * share).groupby(pairs["row"]).sum().reindex(reviewable.index, fill_value=0)

    probability = 1 - reviewable["speaker_confidence"].fillna(_DEFAULT_CONFIDENCE)
    order = reviewable.index[np.lexsort((-probability, -probability * cost))]
    queue = order[probability[order] > 0][:MAX_QUEUE_LENGTH]
    candidates = pairs[pairs["row"].isin(queue)].groupby("row")["candidate"].agg(list)
    return {int(row): candidates.get(row, []) for row in queue}


def _find_largest_voices(clips: pd.DataFrame, keys: list[str], max_count: int) -> pd.DataFrame:
    """Return the voices with most clips for each value of `keys`, as `candidate` and `count`."""
    sizes = clips[[*keys, "speaker"]].value_counts().reset_index()
    return sizes.groupby(keys).head(max_count).rename(columns={"speaker": "candidate"})
