"""Apply a whole relabelling from `sep28k speakers`, with its voices matched to the release's."""

from pathlib import Path

import pandas as pd

from sep28k.io import TableLike
from sep28k.speakers import Speakers, read_speakers

_COPIED_COLUMNS = ["speaker", "is_host", "gender", "speaker_source", "speaker_confidence"]


def read_relabelling(source: TableLike, clips: pd.DataFrame) -> Speakers | None:
    """Return the labels in `source` if `sep28k speakers` wrote it, and None otherwise."""
    if isinstance(source, pd.DataFrame) or not (path := Path(source).expanduser()).is_file():
        return None
    with path.open("rb") as file:
        speakers = read_speakers(path, clips) if file.read(4) == b"PAR1" else None
    return speakers if speakers and "method" in speakers.provenance else None


def apply_relabelling(
    before: pd.DataFrame, relabelled: pd.DataFrame
) -> tuple[pd.DataFrame, pd.Series, str]:
    """Return the merged labels, each clip's group of similar voices, and a description."""
    old, new, source = before["speaker"], relabelled["speaker"], before["speaker_source"]
    has_audio = relabelled["speaker_source"].isin(["audio"])
    # A clip keeps its label where the relabelling has less evidence: no audio of its voice, no
    # audio of a clip that was labelled from audio, or a listener's correction.
    is_taken = new.isin(new[has_audio].dropna())
    is_taken &= ~source.isin(["correction"]) & (has_audio | ~source.isin(["audio"]))

    names, absorbed = _match_voices(old[is_taken], new[is_taken], before)
    after = before.assign(speaker=old.map(absorbed).astype("string").fillna(old))
    renamed = relabelled[_COPIED_COLUMNS].assign(speaker=new.map(names))
    after.loc[is_taken, _COPIED_COLUMNS] = renamed[is_taken]
    is_changed = after["speaker"].fillna("") != old.fillna("")
    # One model's doubt does not count if the other is confident of the same voice.
    is_unconfirmed = is_changed | before["speaker_doubtful"].isin([True])
    is_doubtful = relabelled["speaker_doubtful"].isin([True]) & is_unconfirmed
    after.loc[is_taken, "speaker_doubtful"] = is_doubtful
    # The relabelling's groups may remain divided, so the column keeps the release's groups.
    similar = relabelled["speaker_group"][is_taken].groupby(after["speaker"]).first()
    groups = before.groupby("speaker")["speaker_group"].first()
    after["speaker_group"] = after["speaker"].map(groups).astype("string")

    matched_count = len(set(names.values()) & set(old.dropna()))
    description = (
        f"relabels {is_taken.sum():,} clips, from the audio of {has_audio.sum():,}. Of its "
        f"{len(names):,} voices, {matched_count:,} match the release's, and {is_changed.sum():,} "
        "clips change voice"
    )
    return after, after["speaker"].map(similar), description


def _match_voices(
    old: pd.Series, new: pd.Series, before: pd.DataFrame
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the release's id for each new voice, and for each old voice that one has absorbed."""
    shared = pd.DataFrame({"old": old, "new": new}).value_counts(sort=False).sort_index()
    pairs = shared.sort_values(ascending=False, kind="stable")
    old_sizes, new_sizes = old.value_counts().to_dict(), new.value_counts().to_dict()
    names: dict[str, str] = {}
    matched = set()
    for (old_voice, new_voice), count in pairs.items():
        is_majority = 2 * count >= min(old_sizes[old_voice], new_sizes[new_voice])
        if is_majority and new_voice not in names and old_voice not in matched:
            names[new_voice] = old_voice
            matched.add(old_voice)
    existing = set(before["speaker"].dropna())
    for new_voice, first_clip in before["clip_id"].groupby(new).first().items():
        if new_voice not in names:
            names[new_voice] = f"new_{first_clip}"
            while names[new_voice] in existing:
                names[new_voice] += "_"
    absorbed = {
        old_voice: names[new_voice]
        for (old_voice, new_voice), count in pairs.items()
        if old_voice not in matched and 2 * count > old_sizes[old_voice]
    }
    return names, absorbed
