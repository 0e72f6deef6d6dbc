"""Make configs whose parts share no speaker and no audio, from any speaker labels.

Voices are assigned first. Then, of two overlapping clips in different parts, one is excluded: test
has priority over validation, validation over train, and a lower fold over a higher one.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sep28k.corpus import EPISODE_COLUMNS, SEP28K_LABELS, Labels, Timeline
from sep28k.partitions.balance import RATE_SCALE, assign_groups, build_attributes
from sep28k.partitions.grouping import (
    EXCLUDED,
    PART_NAMES,
    find_connected_components,
    get_part_indices,
    make_fold_names,
    make_lopo_names,
)
from sep28k.partitions.published import SEP12K_FOLD_COUNT

logger = logging.getLogger(__name__)

DOMINANT_VOICE_COUNT = 4
X_SHARES = (70, 15, 15)
#: Each show's config is a copy of the corpus. SEP-28k has eight shows.
MAX_LOPO_SHOWS = 50

_TRAIN, _VALIDATION, _TEST = range(3)
_OVERLAP_PRIORITY = (_TEST, _VALIDATION, _TRAIN)
#: A voice's maximum size in thousandths of an evaluation part: 5%, less a margin for excluded
#: clips. The later values are retries, since the parts' final sizes are not known in advance.
_MAX_VOICE_PERMILLES = (45, 41, 37)
#: Penalties in X for evaluating a group: per doubtful clip that it excludes from train, and per
#: clip of an episode that has moved or is gone.
_DOUBTFUL_PENALTY, _MOVED_PENALTY, _GONE_PENALTY = 4000, 2000, 600_000


@dataclass(frozen=True)
class _LabelledClips:
    """Per-clip arrays for the clips with a speaker. `group` joins voices that may be one person."""

    attributes: np.ndarray
    timeline: Timeline
    show: np.ndarray
    episode: np.ndarray
    voice: np.ndarray
    group: np.ndarray
    is_host: np.ndarray
    is_dominant: np.ndarray
    is_confident: np.ndarray
    availability_penalty: np.ndarray

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        """Return the integer sum of per-clip `values` for each group."""
        return np.bincount(self.group, values).astype(np.int64)


def exclusive_partitions(
    clips: pd.DataFrame, speakers: pd.DataFrame, labels: Labels = SEP28K_LABELS
) -> dict[str, dict[str, np.ndarray]]:
    """Make the speaker-exclusive configs from the clips that have a speaker.

    Args:
        clips: The rows of `Corpus.clips`, optionally with `audio_availability`.
        speakers: One row for each row of `clips`, with `speaker` and optionally `gender`,
            `is_host`, `speaker_group` (voices to keep in one part) and `speaker_doubtful` (clips
            to exclude from evaluation).
        labels: The corpus's labels, whose rates are balanced.

    Returns:
        For `sep28k_x`, `sep28k_e`, `sep28k_t`, `sep28k_d`, `sep12k` and each `lopo_<show>`, the
        row indices of each part. A config with an empty part is omitted, with a warning.
    """
    rows = np.flatnonzero(speakers["speaker"].notna())
    if not len(rows):
        return {}
    data = _prepare_clips(clips.iloc[rows], speakers.iloc[rows], labels)
    three_part = {"sep28k_x": _assign_x(data)} | _assign_e_t_d(data)
    assignments = {name: ([*PART_NAMES], parts) for name, parts in three_part.items()}
    folds = _assign_non_dominant(data, range(SEP12K_FOLD_COUNT))
    assignments["sep12k"] = (make_fold_names(SEP12K_FOLD_COUNT), folds)
    shows = sorted(clips["show"].iloc[rows].unique())
    if len(shows) > MAX_LOPO_SHOWS:
        message = "The lopo_* configs are omitted: the limit is %d shows, and there are %s."
        logger.warning(message, MAX_LOPO_SHOWS, f"{len(shows):,}")
    elif len(shows) > 1:
        names = make_lopo_names(clips["show"].unique())
        for index, show in enumerate(shows):
            assignments[names[show]] = (["train", "test"], _assign_lopo(data, index))

    configs = {
        name: {part: rows[parts == index] for index, part in enumerate(part_names)}
        for name, (part_names, parts) in assignments.items()
    }
    if omitted := [name for name, config in configs.items() if not all(map(len, config.values()))]:
        logger.warning("Too few voices or shows to fill every part of: %s.", ", ".join(omitted))
    return {name: config for name, config in configs.items() if name not in omitted}


def derive_x2_config(
    x_config: Mapping[str, np.ndarray], speakers: pd.DataFrame, in_online_subset: pd.Series
) -> dict[str, np.ndarray]:
    """Keep X's train part, and the evaluation clips that are online and surely unseen voices."""
    parts = pd.Series(get_part_indices(x_config, len(speakers)))
    groups = find_connected_components(
        speakers["clip_id"], speakers["speaker"], speakers["speaker_group"]
    )
    is_eligible = (
        np.asarray(in_online_subset, bool)
        & speakers["speaker_source"].isin(["audio"]).to_numpy()
        & ~speakers["speaker_doubtful"].isin([True]).to_numpy()
        & (parts.mask(parts == EXCLUDED).groupby(groups).transform("nunique") == 1).to_numpy()
    )
    return {p: rows if p == "train" else rows[is_eligible[rows]] for p, rows in x_config.items()}


def _prepare_clips(clips: pd.DataFrame, speakers: pd.DataFrame, labels: Labels) -> _LabelledClips:
    """Encode the columns that the recipes use. Absent optional columns count as null."""
    speakers = speakers.reindex(
        columns=["speaker", "gender", "is_host", "speaker_group", "speaker_doubtful"]
    )
    availability = clips.reindex(columns=["audio_availability"])["audio_availability"]
    is_moved, is_gone = (availability.isin([state]).to_numpy() for state in ("moved", "gone"))
    clip_ids = clips["clip_id"]
    voice = find_connected_components(clip_ids, speakers["speaker"])
    largest_voices = np.argsort(-np.bincount(voice), kind="stable")[:DOMINANT_VOICE_COUNT]
    return _LabelledClips(
        attributes=build_attributes(clips, speakers["gender"], labels),
        timeline=Timeline.from_clips(clips),
        show=pd.Index(sorted(clips["show"].unique())).get_indexer(clips["show"]),
        episode=clips.groupby(EPISODE_COLUMNS).ngroup().to_numpy(),
        voice=voice,
        group=find_connected_components(clip_ids, speakers["speaker"], speakers["speaker_group"]),
        is_host=speakers["is_host"].isin([True]).to_numpy(),
        is_dominant=np.isin(voice, largest_voices),
        is_confident=~speakers["speaker_doubtful"].isin([True]).to_numpy(),
        availability_penalty=is_moved * _MOVED_PENALTY + is_gone * _GONE_PENALTY,
    )


def _assign_non_dominant(data: _LabelledClips, priority: range) -> np.ndarray:
    """Assign the confident clips of groups without a dominant voice to equal parts."""
    is_included = data.is_confident & (data.sum_by_group(data.is_dominant) == 0)[data.group]
    groups = np.full(len(is_included), EXCLUDED)
    if not is_included.any():
        return groups
    groups[is_included] = np.unique(data.group[is_included], return_inverse=True)[1]
    shares = [1] * len(priority)
    return assign_groups(
        data.attributes, groups, shares, prune=lambda p: data.timeline.remove_overlaps(p, priority)
    )


def _assign_e_t_d(data: _LabelledClips) -> dict[str, np.ndarray]:
    """Arrange two halves and the dominant voices in the paper's three ways."""
    # Each block is evaluated in some arrangement, so none contains doubtful clips.
    blocks = _assign_non_dominant(data, range(1, -1, -1))
    blocks[data.is_dominant & data.is_confident] = 2
    block_parts = {
        "sep28k_e": (_VALIDATION, _TEST, _TRAIN),
        "sep28k_t": (_VALIDATION, _TRAIN, _TEST),
        "sep28k_d": (_TRAIN, _VALIDATION, _TEST),
    }
    return {
        name: data.timeline.remove_overlaps(np.array([*parts, EXCLUDED])[blocks], _OVERLAP_PRIORITY)
        for name, parts in block_parts.items()
    }


def _assign_lopo(data: _LabelledClips, show_index: int) -> np.ndarray:
    """Test on one show's groups: those that host it or have most of their clips in it."""
    in_show = data.show == show_index
    is_host = data.sum_by_group(in_show & data.is_host) > 0
    is_tested = (is_host | (data.sum_by_group(in_show) >= data.sum_by_group(~in_show)))[data.group]
    # A doubtful clip in an episode with a tested voice may belong to that voice.
    shares_episode = np.isin(data.episode, data.episode[is_tested])
    is_train = ~in_show & ~is_tested & (data.is_confident | ~shares_episode)
    return np.select([is_train, in_show & is_tested & data.is_confident], [0, 1], EXCLUDED)


def _assign_x(data: _LabelledClips) -> np.ndarray:
    """Train on hosts and dominant voices, and evaluate on small, confident, downloadable ones."""
    clip_count = len(data.group)
    doubtful_counts = np.bincount(data.episode, ~data.is_confident).astype(np.int64)
    first_rows = np.unique(np.c_[data.group, data.episode], axis=0, return_index=True)[1]
    clip_penalty = data.availability_penalty.copy()
    clip_penalty[first_rows] += doubtful_counts[data.episode[first_rows]] * _DOUBTFUL_PENALTY
    penalty = data.sum_by_group(clip_penalty) * RATE_SCALE // clip_count

    def prune_clips(parts: np.ndarray) -> np.ndarray:
        # A doubtful clip in an episode with an evaluated voice may belong to that voice.
        is_risky = np.isin(data.episode, data.episode[parts > _TRAIN]) & ~data.is_confident
        return data.timeline.remove_overlaps(np.where(is_risky, EXCLUDED, parts), _OVERLAP_PRIORITY)

    is_train = np.arange(len(X_SHARES)) == _TRAIN
    part_size = clip_count * X_SHARES[_TEST] // sum(X_SHARES)
    for permille in _MAX_VOICE_PERMILLES:
        is_eligible, all_small = _find_eligible_groups(data, part_size, permille)
        parts = assign_groups(
            data.attributes,
            data.group,
            X_SHARES,
            allowed=is_eligible[:, None] | is_train,
            penalty=penalty[:, None] * ~is_train,
            admitted=data.is_confident[:, None] | is_train,
            prune=prune_clips,
        )
        counts = [np.bincount(data.voice[parts == p], minlength=1) for p in (_VALIDATION, _TEST)]
        if not all_small or all(count.max() * 20 <= count.sum() for count in counts):
            break
    return parts


def _find_eligible_groups(
    data: _LabelledClips, part_size: int, max_voice_permille: int
) -> tuple[np.ndarray, bool]:
    """Return a mask of the groups that X may evaluate, and whether all are small guests."""
    sizes = data.sum_by_group(data.is_confident)
    voice_sizes = np.bincount(data.voice, data.is_confident).astype(np.int64)
    largest_voice = np.zeros_like(sizes)
    np.maximum.at(largest_voice, data.group, voice_sizes[data.voice])
    is_host, is_dominant = (data.sum_by_group(m) > 0 for m in (data.is_host, data.is_dominant))
    max_voice_size = part_size * max_voice_permille // 1000
    is_small = ~is_host & ~is_dominant & (largest_voice <= max_voice_size) & (sizes > 0)
    # If small guests cannot fill both evaluation parts, the next best groups are added.
    is_eligible = is_small.copy()
    for group in np.lexsort((largest_voice, is_host, is_dominant))[:-1]:
        is_full = sizes[is_eligible].sum() >= 2 * part_size
        if is_eligible.sum() >= 2 and (is_dominant[group] or is_full):
            break
        is_eligible[group] = sizes[group] > 0
    return is_eligible, bool((is_eligible == is_small).all())
