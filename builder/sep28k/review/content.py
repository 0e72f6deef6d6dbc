"""The data that is embedded in the review page. `content.js` reads it."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd

from sep28k.release import (
    Release,
    hash_speaker_labels,
    load_previous_speakers,
    load_shipped_speakers,
)
from sep28k.review.queue import rank_label_errors
from sep28k.splits import Split

_PREVIOUS_VERSION = "1.1.0"


def build_content(
    split: Split, all_clips: pd.DataFrame, files: pd.DataFrame, errors: pd.DataFrame
) -> dict[str, Any]:
    """Return the page's data for the release's clips, their playable `files` and any `errors`."""
    # Saved blind-test answers refer to row indices, so labelled clips come first, in their order.
    # Those without audio are included, because a join moves them too.
    is_labelled = all_clips["speaker"].notna()
    unlabelled_errors = all_clips[~is_labelled & all_clips["clip_id"].isin(errors["clip_id"])]
    clips = pd.concat([all_clips[is_labelled], unlabelled_errors], ignore_index=True)
    clips = clips.join(files, on="clip_id")
    parts = split.stack_parts().drop_duplicates("clip_id", keep="last").set_index("clip_id")
    clips = clips.assign(
        split=clips["clip_id"].map(parts["split"]), has_audio=clips["file"].notna()
    )
    labelled = clips[clips["speaker"].notna()]

    keys = _compute_storage_keys(all_clips, labelled)
    # Corrections keep the meaning of voice ids, so a corrected release shares its base's log.
    if corrections := split.release.manifest.get("corrections"):
        keys["log"] = corrections["voices"]
    previous_keys, previous_voices = _load_previous_labels(split.release, keys, all_clips, labelled)
    columns = {
        "id": clips["clip_id"],
        "show": clips["show"],
        "episode": clips["episode"],
        "split": clips["split"],
        "directory": clips["directory"],
        "file": clips["file"],
        "voice": clips["speaker"],
        "previousVoice": clips["clip_id"].map(previous_voices),
        "publishedVoice": clips["published_speaker"],
        "group": clips["speaker_group"],
        "confidence": clips["speaker_confidence"].round(3),
        "releaseDecision": _infer_decisions(clips),
        "isHost": clips["is_host"].isin([True]),
        "isPublishedHost": clips["published_is_host"].isin([True]),
        "isDoubtful": clips["speaker_doubtful"].isin([True]),
        "isSpeech": ~clips.reindex(columns=["music", "no_speech"]).isin([True]).any(axis=1),
        "isLabelledFromAudio": clips["speaker_source"].isin(["audio"]),
    }
    has_published = split.release.manifest["upstream"] and clips["published_speaker"].notna().any()
    return {
        "storageKeys": keys,
        "previousStorageKeys": previous_keys,
        "hasPublishedLabels": bool(has_published),
        "splitNames": list(split.indices),
        "raterCount": split.release.labels.raters,
        "columns": {name: _encode_column(values) for name, values in columns.items()},
        "queue": list(rank_label_errors(labelled).items()),
        "errorGroups": _group_errors(errors, clips, split.release.labels.names),
    }


def _compute_storage_keys(labels: pd.DataFrame, labelled: pd.DataFrame) -> dict[str, str]:
    """Return the keys under which the browser saves decisions and blind-test answers."""
    labels_hash = hash_speaker_labels(labels)
    playable_ids = "\0".join([labels_hash, *labelled["clip_id"][labelled["has_audio"]]])
    return {"log": labels_hash, "blind": hashlib.sha256(playable_ids.encode()).hexdigest()[:16]}


def _load_previous_labels(
    release: Release, keys: dict[str, str], all_clips: pd.DataFrame, labelled: pd.DataFrame
) -> tuple[dict[str, str] | None, pd.Series]:
    """Return the previous dataset's storage keys and voices, if `release` has the current ones."""
    if release.manifest["upstream"]:
        current, previous = (
            all_clips[["clip_id"]].merge(speakers.table[["clip_id", "speaker"]], how="left")
            for speakers in (load_shipped_speakers(), load_previous_speakers())
        )
        previous_keys = _compute_storage_keys(previous, labelled) | {"version": _PREVIOUS_VERSION}
        if hash_speaker_labels(current) == keys["log"] != previous_keys["log"]:
            return previous_keys, previous.set_index("clip_id")["speaker"]
    return None, pd.Series(dtype="string")


def _infer_decisions(clips: pd.DataFrame) -> pd.Series:
    """Return the decisions that the release already contains. The page's download repeats them."""
    confidence, is_doubtful = clips["speaker_confidence"], clips["speaker_doubtful"].isin([True])
    conditions = [(confidence == 0) & is_doubtful, (confidence == 1) & ~is_doubtful]
    decisions = pd.Series(np.select(conditions, ["unclear", "confirmed"], "joined"))
    return decisions.where(clips["speaker_source"].isin(["correction"]))


def _encode_column(column: pd.Series) -> dict[str, list[Any]]:
    """Dictionary-encode a column. Null has the code -1, and a unique column needs no codes."""
    codes, values = pd.factorize(column)
    if len(values) in (0, len(column)):
        return {"values": values.tolist()}
    return {"values": values.tolist(), "codes": codes.tolist()}


def _group_errors(
    errors: pd.DataFrame, clips: pd.DataFrame, label_names: tuple[str, ...]
) -> list[dict[str, Any]]:
    """Group the errors by label and kind. A group counts all, and lists those with audio."""
    if errors.empty:
        return []
    names = [name.replace("_", " ") for name in label_names]
    indices = pd.Index(clips["clip_id"]).get_indexer(errors["clip_id"])
    all_votes = [
        ", ".join(f"{name} {count}" for name, count in zip(names, counts, strict=True) if count)
        for counts in clips[[f"{name}_votes" for name in label_names]].to_numpy()[indices].tolist()
    ]
    rows = errors[["score", "threshold", "votes"]].round(3).astype(object)
    rows = rows.assign(index=indices, allVotes=all_votes).replace([np.inf, -np.inf], None)
    rows = rows.where(rows.notna(), None)
    has_audio = clips["has_audio"].to_numpy()[indices]
    return [
        {
            "label": label.replace("_", " ").capitalize(),
            "kind": kind.replace("_", " "),
            "count": len(group),
            "errors": rows.iloc[group[has_audio[group]]].to_dict("records"),
        }
        for (label, kind), group in sorted(errors.groupby(["label", "kind"]).indices.items())
    ]
