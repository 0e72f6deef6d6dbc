"""Apply a table of corrections, as `sep28k review` or a user writes it."""

from difflib import get_close_matches

import numpy as np
import pandas as pd

from sep28k.corpus import CLIP_COLUMNS, EPISODE_COLUMNS, match_clips, normalize_clip_name
from sep28k.errors import InputError, format_truncated_list
from sep28k.io import Table, TableLike, read_table

DECISIONS = ("confirmed", "joined", "unclear")
NEW_VOICE_PREFIX = "new_"
#: A table that renames more voices than this, and over half of all, is a whole relabelling.
_MAX_RENAMED_VOICES = 50
#: A table that restores more old labels than this, without `was`, is an edited old export.
_MAX_REVERTED_CLIPS = 50


def apply_correction_table(
    clips: pd.DataFrame, before: pd.DataFrame, source: TableLike, previous_voices: pd.Series
) -> tuple[pd.DataFrame, np.ndarray, str]:
    """Return the corrected labels, a mask of clips not moved individually, and a description."""
    columns = CLIP_COLUMNS | dict.fromkeys(["speaker", "was", "decision"], ())
    table = read_table(source, columns, required=["speaker"])
    rows = _parse_rows(table, before, previous_voices)
    old, new = before["speaker"], rows["speaker"].fillna(before["speaker"])
    is_changed, is_unclear = new.fillna("") != old.fillna(""), rows["decision"].isin(["unclear"])
    is_confirmed = rows["decision"].isin(["confirmed"]) & new.notna()

    # A voice that loses every clip, unless all are confirmed singly, is joined to the voice that
    # gets most of them. These clips keep their confidence; other changed clips become certain.
    is_emptied = ~old.isin(new[~is_changed]) & old.isin(old[~is_confirmed].dropna())
    joins = _find_majority_values(old[is_emptied], new[is_emptied])
    if len(joins) > max(_MAX_RENAMED_VOICES, old.nunique() / 2):
        raise InputError(
            f"{table.path}: renames {len(joins):,} of {old.nunique():,} voices, so it does not use "
            "the release's ids. Pass the file just as `sep28k speakers` wrote it, or pass this "
            "one as --speakers to make new splits."
        )
    is_joined = is_emptied & old.map(joins).eq(new).fillna(False)
    is_moved = is_changed & ~is_joined & ~is_unclear
    is_certain = is_moved | is_confirmed

    after = before.assign(speaker=new)
    for column, values in _get_voice_attributes(clips, before, new, joins).items():
        after[column] = before[column].mask(is_changed, values)
    after.loc[is_changed | is_certain | is_unclear, "speaker_source"] = "correction"
    after.loc[is_certain, ["speaker_confidence", "speaker_doubtful"]] = 1.0, False
    after.loc[is_unclear, ["speaker_confidence", "speaker_doubtful"]] = 0.0, True

    counts = {
        "clips given to another voice": is_moved.sum(),
        "confirmed": (is_certain & ~is_changed).sum(),
        "marked unclear": is_unclear.sum(),
    }
    lists = {
        "joined": [f"{voice} to {target}" for voice, target in sorted(joins.items())],
        "new voices": sorted(set(new.dropna()) - set(old.dropna())),
    }
    changes = [f"{title} {count:,}" for title, count in counts.items() if count]
    changes += [
        f"{title} {format_truncated_list(names)}" for title, names in lists.items() if names
    ]
    summary = (
        f"corrects the speaker labels: {'; '.join(changes)}" if changes else "changes no label"
    )
    return after, (~is_changed | is_joined).to_numpy(bool), summary


def _find_majority_values(keys: pd.Series, values: pd.Series) -> dict[str, str]:
    """Map each key to its most frequent value; of equally frequent ones, the last by name."""
    counts = pd.DataFrame({"key": keys, "value": values}).value_counts(sort=False).sort_index()
    return dict(counts.sort_values(kind="stable").index.tolist())


def _parse_rows(table: Table, labels: pd.DataFrame, previous_voices: pd.Series) -> pd.DataFrame:
    """Return each clip's new `speaker` (null to keep it) and `decision`, with current voice ids."""
    clip_ids = match_clips(table, labels["clip_id"], complete=True, repeats=True)[0]
    indices = pd.Index(labels["clip_id"]).get_indexer(clip_ids)
    current, previous = (
        voices.iloc[indices].set_axis(clip_ids.index)
        for voices in (labels["speaker"], previous_voices)
    )
    # An old id means the voice that now has most of its clips. A name may exist in both versions
    # for different voices, and then has its old meaning only if `was` shows that the file is old.
    successors = _find_majority_values(previous_voices, labels["speaker"])
    current_ids = successors | {voice: voice for voice in labels["speaker"].dropna().unique()}
    speaker, was = (_match_spelling(table.get_names(c), [*current_ids]) for c in ("speaker", "was"))
    if (was.eq(previous) & was.ne(current)).any():
        current_ids |= successors

    decision = table.get_text("decision").str.lower()
    is_invalid = decision.notna() & ~decision.isin(DECISIONS)
    table.reject_rows(is_invalid, "decision", f"is not one of {', '.join(DECISIONS)}")
    is_keyword = speaker.str.lower().isin(["unclear"]) & ~speaker.isin(current_ids)
    speaker, decision = speaker.mask(is_keyword), decision.mask(is_keyword, "unclear")
    is_empty = speaker.isna() & current.notna() & ~decision.isin(["unclear"])
    is_valid = speaker.isin(current_ids) | speaker.str.lower().str.startswith(NEW_VOICE_PREFIX)
    _reject_unknown_voices(table, is_empty | ~is_valid.fillna(True), [*current_ids])
    # A row that repeats an old label without confirming it must not undo a newer label.
    speaker = speaker.mask(~decision.isin(["confirmed"]) & speaker.eq(was).fillna(False))
    is_repeat = speaker.eq(previous).fillna(False) & was.isna() & decision.isna()
    speaker = speaker.map(current_ids).astype("string").fillna(speaker)
    is_revert = is_repeat & speaker.ne(current).fillna(False)
    table.reject_rows(
        is_revert & (is_revert.sum() > _MAX_REVERTED_CLIPS),
        "speaker",
        "repeats the clip's label of dataset 1.1.0, which has changed since. Keep only the rows "
        "that you edited, or add the column `was` with the labels that you started from",
    )
    table.reject_rows(
        was.notna() & ~(was.eq(current) | was.eq(previous) | speaker.eq(current)).fillna(False),
        "was",
        "is not this clip's voice in this release. The file is for another release's voices; add "
        "the options that built that release",
    )
    rows = pd.DataFrame({"index": indices, "speaker": speaker, "decision": decision})
    is_conflict = rows["index"].duplicated() & ~rows.duplicated()
    table.reject_rows(is_conflict, "speaker", "differs from an earlier row for the same clip")

    # A join is a statement about a voice, whose clips may have changed since the file was made.
    is_join = decision.isin(["joined"]) & was.notna()
    is_stale = is_join & was.map(current_ids).ne(current).fillna(True).astype(bool)
    is_join &= was.map(current_ids).eq(was).fillna(False).astype(bool)
    joins = _find_majority_values(was[is_join], speaker[is_join])
    rows = rows[~is_stale].drop_duplicates().set_index("index").reindex(labels.index)
    joined = labels["speaker"].map(joins).astype("string").where(rows.isna().all(axis=1))
    return rows.assign(speaker=rows["speaker"].fillna(joined))


def _match_spelling(names: pd.Series, voices: list[str]) -> pd.Series:
    """Restore the letter case and leading zeros of voice ids, which a spreadsheet may change."""
    by_key = {normalize_clip_name(voice): voice for voice in voices}
    unknown = set(names.dropna()) - set(voices)
    return names.replace({name: by_key.get(normalize_clip_name(name), name) for name in unknown})


def _reject_unknown_voices(table: Table, is_unknown: pd.Series, voices: list[str]) -> None:
    """Raise an error that lists the rows: as a new voice, a mistyped name would hide a leak."""
    names = table.cells["speaker"][is_unknown.to_numpy(bool)]
    if len(names):
        rows = [f"row {row} ({name[:80]!r})" for row, name in names.items()]
        by_key, key = {voice.casefold(): voice for voice in voices}, names.iloc[0][:80].casefold()
        matches = [k for k in by_key if key and k.startswith(key)] or get_close_matches(key, by_key)
        hint = f"Did you mean {by_key[matches[0]]}? " if matches else ""
        raise InputError(
            f"{table.path}: speaker is not a voice of the release in "
            f"{format_truncated_list(rows, 10)}. {hint}Write a voice's name or `unclear`, or begin "
            f"a new voice's name with {NEW_VOICE_PREFIX}."
        )


def _get_voice_attributes(
    clips: pd.DataFrame, before: pd.DataFrame, voices: pd.Series, joins: dict[str, str]
) -> dict[str, pd.Series]:
    """Return `is_host`, `gender` and `speaker_group` for each clip's voice in `voices`."""
    renames = {old: new for old, new in joins.items() if not before["speaker"].isin([new]).any()}
    known = before.assign(speaker=before["speaker"].replace(renames)).join(clips[EPISODE_COLUMNS])
    queries = clips[EPISODE_COLUMNS].assign(speaker=voices)

    def look_up_mode(column: str, *extra_keys: str) -> pd.Series:
        keys = ["speaker", *extra_keys]
        counts = known[[*keys, column]].value_counts(sort=False).sort_values(kind="stable")
        modes = counts.reset_index().drop_duplicates(keys, keep="last")
        return queries[keys].merge(modes, how="left", on=keys)[column]

    is_host = look_up_mode("is_host", *EPISODE_COLUMNS).fillna(look_up_mode("is_host", "show"))
    return {
        "is_host": is_host.mask(is_host.isna() & look_up_mode("is_host").notna(), False),
        "gender": look_up_mode("gender"),
        "speaker_group": look_up_mode("speaker_group"),
    }
