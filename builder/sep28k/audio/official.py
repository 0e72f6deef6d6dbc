"""Identify the official clips in any table, since only they are known to be cut at pauses.

The package lists their ids in time order, each with a checksum of its offsets. Checking cut clips
therefore needs no upstream file, and gives the same result for every subset of the corpus.
"""

import logging
from functools import cache

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from sep28k.corpus import EPISODE_COLUMNS, normalize_clip_name
from sep28k.errors import Sep28kError
from sep28k.io import settings
from sep28k.sources import official_corpus

logger = logging.getLogger(__name__)

LISTING_PATH = settings.METADATA / "alignment" / "clips.parquet"


def build_listing(clips: pd.DataFrame) -> pd.DataFrame:
    """Return the content of `LISTING_PATH`: clip_id, recording (a number) and checksum."""
    ordered = _sort_by_time(clips)
    recording = ordered.groupby(EPISODE_COLUMNS).ngroup().astype("int16")
    return ordered[["clip_id"]].assign(recording=recording, checksum=_hash_offsets(ordered))


@cache
def load_listing() -> pd.DataFrame:
    """Return the table in `LISTING_PATH`, indexed by clip id."""
    table = pq.ParquetFile(LISTING_PATH).read().to_pandas()
    return table.set_index(pd.Index(table.pop("clip_id").tolist(), dtype=object))


def find_listing_rows(clips: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the listing's row with each clip's name, or -1, and whether it is that clip."""
    clip_ids, listing = clips["clip_id"].tolist(), load_listing()
    rows = listing.index.get_indexer(pd.Index(clip_ids, dtype=object))
    shows = tuple({clip_id.partition("_")[0].lower() for clip_id in listing.index[::100]})
    for index in np.flatnonzero(rows < 0):
        if clip_ids[index].lower().startswith(shows):
            rows[index] = _index_normalized_names().get(normalize_clip_name(clip_ids[index]), -1)
    # A clip with an official name and other offsets is the user's own.
    has_same_offsets = listing["checksum"].to_numpy()[rows] == _hash_offsets(clips)
    return rows, (rows >= 0) & (has_same_offsets | clips["start"].isna().to_numpy())


def list_episode_starts(rows: np.ndarray) -> np.ndarray:
    """Return all official starts in the episode of listing `rows`, if `rows` lacks some."""
    recording = load_listing()["recording"].to_numpy()
    in_episode = np.isin(recording, recording[rows[:1]])
    if len(set(rows)) < in_episode.sum() and (starts := _load_official_starts()) is not None:
        return starts[in_episode]
    return np.empty(0, np.int64)


@cache
def _load_official_starts() -> np.ndarray | None:
    """Return the start of each row of the listing, or None without the upstream files."""
    try:
        return _sort_by_time(official_corpus().clips)["start"].to_numpy(np.int64)
    except Sep28kError:
        logger.info("The upstream label files are unavailable; aligning by the given clips only.")
        return None


@cache
def _index_normalized_names() -> dict[str, int]:
    """Return the listing's row for each normalized clip name."""
    return {normalize_clip_name(clip_id): row for row, clip_id in enumerate(load_listing().index)}


def _sort_by_time(clips: pd.DataFrame) -> pd.DataFrame:
    """Sort clips by episode and start."""
    return clips.sort_values([*EPISODE_COLUMNS, "start", "clip_id"], ignore_index=True)


def _hash_offsets(clips: pd.DataFrame) -> np.ndarray:
    """Return 16 bits of a multiplicative hash, which are too few to recover the offsets from."""
    start, stop = (clips[column].fillna(0).to_numpy(np.uint64) for column in ("start", "stop"))
    multiplier = np.uint64(0x9E3779B97F4A7C15)
    return (((start * multiplier) ^ stop) * multiplier >> np.uint64(48)).astype(np.uint16)
