"""Find the clips to remove from a config after its speaker labels have changed.

Clips are only ever removed. Each refined part is therefore a subset of the original part, and a
system trained on either version can be tested on the other.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sep28k.partitions.grouping import EXCLUDED, get_part_indices

#: The minimum share of a part that separating similar voices retains. Test parts and folds have
#: the default.
_MIN_RETAINED = {"train": 2 / 3, "validation": 2 / 3}
_DEFAULT_MIN_RETAINED = 0.95


def find_leaking_clips(
    config: Mapping[str, np.ndarray],
    episodes: np.ndarray,
    before: pd.DataFrame,
    after: pd.DataFrame,
    is_anchor: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the clips whose voice is doubtful, and those whose voice belongs to another part.

    Args:
        config: The row indices of each part.
        episodes: Each clip's episode index.
        before: Each clip's earlier `speaker` and `speaker_doubtful`.
        after: The same columns after the change.
        is_anchor: The clips that decide their voice's part. The part with most of them wins, which
            is the smallest change; then the one with most clips; then the later one.

    Returns:
        Two masks over the clips: doubtful, and in the wrong part.
    """
    parts = get_part_indices(config, len(after))
    is_included = parts != EXCLUDED
    is_evaluated = is_included & ~np.isin(np.arange(len(parts)), config.get("train", []))
    was_doubtful, is_doubtful = (
        labels["speaker_doubtful"].isin([True]).to_numpy() for labels in (before, after)
    )
    # A training clip that has become doubtful may belong to an evaluated voice of its episode.
    is_risky = is_included & ~was_doubtful & np.isin(episodes, episodes[is_evaluated])
    is_unclear = is_doubtful & (is_evaluated | is_risky)

    # A voice that the recipe excluded, as SEP-12k does the hosts, votes for exclusion. If it was
    # excluded as doubtful, those votes only break ties.
    old_voices, voices = (pd.factorize(labels["speaker"])[0] for labels in (before, after))
    is_excluded_voice = ~np.isin(old_voices, old_voices[is_included]) & (old_voices >= 0)
    weights = is_anchor * np.where(is_excluded_voice & was_doubtful, 1 / (len(parts) + 1), 1)
    votes = pd.DataFrame({"voice": voices, "part": parts, "anchors": weights, "clips": 1})
    votes = votes[(is_included & ~is_unclear) | is_excluded_voice]
    counts = votes.groupby(["voice", "part"]).sum().reset_index()
    voice_parts = counts.sort_values(["anchors", "clips", "part"]).groupby("voice")["part"].last()
    is_misplaced = parts != voice_parts.reindex(voices, fill_value=EXCLUDED).to_numpy()
    return is_unclear, is_included & ~is_unclear & is_misplaced


def find_similar_voice_clips(
    config: Mapping[str, np.ndarray], groups: pd.Series, original_sizes: Mapping[str, int]
) -> np.ndarray:
    """Return a mask of the clips to remove so that groups of similar voices are in one part."""
    parts = get_part_indices(config, len(groups))
    codes, names = pd.factorize(groups.where(parts != EXCLUDED))
    counts = np.zeros((len(names), len(config)), np.int64)
    np.add.at(counts, (codes[codes >= 0], parts[codes >= 0]), 1)
    sizes = np.array([max(original_sizes[part], 1) for part in config])
    min_sizes = sizes * [_MIN_RETAINED.get(part, _DEFAULT_MIN_RETAINED) for part in config]
    budget = (np.array([len(rows) for rows in config.values()]) - min_sizes).clip(0)

    # Chains of similar voices grow long, so resolving all groups could empty a part. They are
    # resolved in order of the share of clips that it costs, while each part's budget lasts.
    shares = counts / sizes
    costs = shares.sum(axis=1, keepdims=True) - shares
    options = np.argwhere((counts > 0) & (costs > 0))
    group_parts = np.full(len(names) + 1, EXCLUDED)  # The last is for clips without a group.
    for group, part in options[np.argsort(costs[tuple(options.T)], kind="stable")]:
        removed = counts[group] * (np.arange(len(config)) != part)
        if group_parts[group] == EXCLUDED and (removed <= budget).all():
            group_parts[group], budget = part, budget - removed
    return (group_parts[codes] != EXCLUDED) & (group_parts[codes] != parts)


def find_group_outliers(
    config: Mapping[str, np.ndarray], before: pd.Series, after: pd.Series
) -> pd.Series:
    """Return a mask of the clips that put their group of `after` in a second, new part."""
    parts = pd.Series(get_part_indices(config, len(after))).replace(EXCLUDED, np.nan)
    original_parts = after.map(parts.groupby(before).first())
    is_divided = parts.groupby(after).transform("nunique") > 1
    return is_divided & parts.notna() & (parts != original_parts)
