"""Apply corrections to speaker labels, and remove the clips that would leak as a result."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sep28k import partitions
from sep28k.corpus import EPISODE_COLUMNS
from sep28k.errors import format_truncated_list
from sep28k.io import TableLike
from sep28k.release.correction_tables import apply_correction_table
from sep28k.release.manifest import CorrectionSummary
from sep28k.release.relabelling import apply_relabelling, read_relabelling
from sep28k.speakers import Speakers

_BASE_LEAK = "doubtful or leaking before the corrections"
_UNCLEAR = "its voice is unclear"
_LEAK = "its voice is in another part"
_POSSIBLE_LEAK = "its voice may be in another part"


def apply_corrections(
    clips: pd.DataFrame,
    speakers: Speakers,
    configs: Mapping[str, Mapping[str, np.ndarray]],
    sources: Sequence[TableLike],
    previous: Speakers,
) -> tuple[Speakers, dict[str, dict[str, np.ndarray]], CorrectionSummary]:
    """Correct the speaker labels, and keep the configs speaker-exclusive.

    Args:
        clips: The corpus's clips.
        speakers: The labels to correct.
        configs: The configs to refine, as row indices of `clips`.
        sources: Tables of corrections and files from `sep28k speakers`, applied in order.
        previous: The labels of the previous dataset version, whose ids a table may also use.

    Returns:
        The corrected labels, the refined configs, and a summary of the changes.
    """
    labels, provenance = speakers.get_labels(clips), speakers.provenance
    previous_voices = previous.get_labels(clips)["speaker"]
    episodes = clips.groupby(EPISODE_COLUMNS).ngroup().to_numpy()
    all_clips = np.ones(len(clips), bool)
    # Each clip's reason for removal from each config, or an empty string.
    reasons = {name: np.full(len(clips), "", object) for name in configs}

    def get_refined_config(name: str) -> dict[str, np.ndarray]:
        return {part: rows[reasons[name][rows] == ""] for part, rows in configs[name].items()}

    # A config that was made from earlier labels is not exclusive by the current ones.
    keys = labels["speaker"], labels["speaker_group"]
    groups = labels.assign(speaker=partitions.find_connected_components(labels["clip_id"], *keys))
    for name, config in configs.items():
        masks = partitions.find_leaking_clips(config, episodes, groups, groups, all_clips)
        reasons[name][np.logical_or(*masks)] = _BASE_LEAK

    sentences, labels_hash = [], hash_speaker_labels(labels)
    for source in sources:
        before, is_anchor = labels, all_clips
        similar = pd.Series(None, labels.index, "string")
        if relabelling := read_relabelling(source, clips):
            labels, similar, description = apply_relabelling(before, relabelling.get_labels(clips))
            provenance, labels_hash = relabelling.provenance, hash_speaker_labels(labels)
            previous_voices = labels["speaker"]
        else:
            labels, is_anchor, description = apply_correction_table(
                clips, before, source, previous_voices
            )
        title = Path(source).name if not isinstance(source, pd.DataFrame) else "A table"
        sentences.append(f"{title} {description}.")
        for name, reason in reasons.items():
            config = get_refined_config(name)
            masks = partitions.find_leaking_clips(config, episodes, before, labels, is_anchor)
            reason[masks[0]], reason[masks[1]] = _UNCLEAR, _LEAK
            sizes = {part: len(rows) for part, rows in configs[name].items()}
            config = get_refined_config(name)
            reason[partitions.find_similar_voice_clips(config, similar, sizes)] = _POSSIBLE_LEAK
        labels = _update_groups([*map(get_refined_config, configs)], before, labels)

    refined = {name: get_refined_config(name) for name in configs}
    summary = CorrectionSummary(
        summary=sentences + _describe_removals(clips["clip_id"], refined, reasons),
        rows=[
            {"config": f"{name}_custom", "split": part, "reason": reason, "clips": int(count)}
            for name in sorted(configs, key=_rank_config)
            for part, rows in configs[name].items()
            for reason, count in zip(*np.unique_counts(reasons[name][rows]), strict=True)
            if reason
        ],
        voices=labels_hash,
    )
    return Speakers(labels, provenance), refined, summary


def hash_speaker_labels(labels: pd.DataFrame) -> str:
    """Return a hash of each clip's speaker. Under equal hashes, voice ids mean the same."""
    pairs = sorted(labels["clip_id"] + "\0" + labels["speaker"].fillna(""))
    return hashlib.sha256("\0".join(pairs).encode()).hexdigest()[:16]


def _update_groups(
    configs: Sequence[Mapping[str, np.ndarray]], before: pd.DataFrame, after: pd.DataFrame
) -> pd.DataFrame:
    """Give each voice that has left its speaker group's part a group of its own."""
    voices, groups = after["speaker"], after["speaker_group"]
    for config in configs:
        is_outlier = partitions.find_group_outliers(config, before["speaker_group"], groups)
        groups = groups.mask(voices.isin(voices[is_outlier]), voices + " (corrected)")
    return after.assign(speaker_group=groups)


def _rank_config(name: str) -> tuple[bool, bool, bool, str]:
    """Return a sort key that puts the default config first and the `lopo` configs last."""
    return name != "sep28k_x2", name != "sep28k_x", name.startswith("lopo"), name


def _describe_removals(
    clip_ids: pd.Series,
    configs: Mapping[str, Mapping[str, np.ndarray]],
    reasons: Mapping[str, np.ndarray],
) -> list[str]:
    """Return sentences that name the clips removed from the default config."""
    if not configs:
        return ["There were no speaker-exclusive splits to keep; `build --speakers` makes them."]
    name = min(configs, key=_rank_config)
    sentences = [
        f"Removed from {name}_custom ({reason}): {format_truncated_list(ids.tolist())}."
        for reason, ids in clip_ids.groupby(reasons[name])
        if reason
    ] or [f"No clip was removed from {name}_custom."]
    if empty := [f"{n}_custom" for n, c in configs.items() if not all(map(len, c.values()))]:
        sentences.append(f"Not built, because a part is now empty: {', '.join(empty)}.")
    return [
        *sentences,
        "No clip was added to a part or moved to another, so results with and without the "
        "corrections are comparable on the clips of the corrected split.",
    ]
