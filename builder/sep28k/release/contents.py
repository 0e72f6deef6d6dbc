"""Assemble a release in memory: each clip's values, and the rows of each config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sep28k import partitions
from sep28k.corpus import Corpus
from sep28k.io import TableLike
from sep28k.release import shipped
from sep28k.release.columns import QUALITY_COLUMNS, add_derived_columns, build_release_table
from sep28k.release.corrections import apply_corrections
from sep28k.release.manifest import ConfigEntry, CorrectionSummary
from sep28k.release.versions import hash_configs, validate_memberships
from sep28k.speakers import Speakers


@dataclass(frozen=True)
class ReleaseContents:
    """A release before it is written. `configs` have row indices of `table`."""

    table: pa.Table
    configs: dict[str, dict[str, np.ndarray]]
    entries: dict[str, ConfigEntry]
    provenance: Mapping[str, Any]
    corrections: CorrectionSummary | None
    has_published_quality: bool


def assemble_contents(
    corpus: Corpus,
    speakers: Speakers | None = None,
    corrections: Sequence[TableLike] = (),
    *,
    frozen_configs: Mapping[str, dict[str, np.ndarray]] | None = None,
) -> ReleaseContents:
    """Compute a release's contents. `frozen_configs` replace the shipped ones while recording."""
    clips = add_derived_columns(corpus)
    main_clips = clips.query("not supplement")  # The supplement is last, so row indices agree.
    base_configs = {"sep28k": {"train": np.arange(len(main_clips))}}
    base_configs |= partitions.make_agnostic_configs(main_clips, corpus.labels)
    if corpus.official:
        official = base_configs | partitions.make_published_configs(main_clips)
        official |= frozen_configs or shipped.load_frozen_configs(main_clips)
        official["fluencybank"] = {"train": np.flatnonzero(clips["supplement"])}
        official["fluencybank_split"] = partitions.make_fluencybank_config(clips)
        custom = {}
    else:
        listed = {n: partitions.group_rows_by_part(parts) for n, parts in corpus.splits.items()}
        official, custom = {}, base_configs | listed

    uses_shipped_labels = corpus.official and speakers is None
    has_published_quality = not corpus.official and speakers is None
    speakers = speakers or get_default_speakers(corpus)
    quality = labels = _align_labels(speakers, clips)
    if has_published_quality:
        quality = pd.DataFrame({name: clips[f"published_{name}"] for name in QUALITY_COLUMNS})
    if uses_shipped_labels:
        names = [n for n in official if corrections and n.endswith(("_x", "_x2", "_rebuilt"))]
        exclusive = {name.removesuffix("_rebuilt"): official[name] for name in names}
    else:
        main_labels = labels.iloc[: len(main_clips)]
        exclusive = partitions.exclusive_partitions(main_clips, main_labels, corpus.labels)
    summary = None
    if corrections:
        previous = shipped.load_previous_speakers() if uses_shipped_labels else speakers
        speakers, exclusive, summary = apply_corrections(
            clips, speakers, exclusive, corrections, previous
        )
        labels = _align_labels(speakers, clips)

    table = build_release_table(clips, labels, quality, corpus.labels)
    configs = official | {
        f"{name}_custom": config
        for name, config in (custom | exclusive).items()
        if all(map(len, config.values()))
    }
    configs = {n: configs[n] for n in sorted(configs, key=lambda n: (n.startswith("lopo"), n))}
    entries = hash_configs(table, configs)
    if corpus.official:
        validate_memberships(entries)
    provenance = speakers.provenance
    return ReleaseContents(table, configs, entries, provenance, summary, has_published_quality)


def _align_labels(speakers: Speakers, clips: pd.DataFrame) -> pd.DataFrame:
    """Return one row of labels per clip, with the corpus's gender where the labels have none."""
    labels = speakers.get_labels(clips)
    return labels.assign(gender=labels["gender"].fillna(clips["published_gender"]))


def get_default_speakers(corpus: Corpus) -> Speakers:
    """Return the shipped labels for SEP-28k, or those in the clips table of another corpus."""
    if corpus.official:
        return shipped.load_shipped_speakers()
    names = ("speaker", "is_host", "speaker_group", "speaker_doubtful")
    columns = {name: corpus.clips[f"published_{name}"] for name in names}
    return Speakers(corpus.clips[["clip_id"]].assign(**columns).dropna(subset="speaker"))
