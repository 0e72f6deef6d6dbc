"""Synthetic episodes whose clips are cut at pauses, and a patch that makes those clips official."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import soundfile

from podcast_host import RATE
from sep28k.audio import official


def generate_episode(seconds, seed):
    """Return int16 noise bursts between pauses, and the starts of clips cut as SEP-28k's are."""
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.integers(60, 250, seconds)) * RATE // 100
    is_speech = np.searchsorted(edges, np.arange(seconds * RATE)) % 2
    samples = rng.normal(0, 1, seconds * RATE) * np.where(is_speech, 3000, 60)
    starts = np.sort([*(edges[0::2] - 103 * RATE // 100), *(edges[1::2] - 195 * RATE // 100)])
    starts = starts[(starts > 0) & (starts < (seconds - 3) * RATE)]
    return samples.astype(np.int16), np.unique(starts[rng.random(len(starts)) < 0.4])


def write_audio(path, samples, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE, **options)
    return path


def clear_listing_caches():
    official.load_listing.cache_clear()
    official._load_official_starts.cache_clear()
    official._index_normalized_names.cache_clear()


@contextmanager
def patch_official_corpus(corpus, directory):
    listing_path = directory / "listing.parquet"
    official.build_listing(corpus.clips).to_parquet(listing_path, index=False)
    with patch.multiple(official, LISTING_PATH=listing_path, official_corpus=lambda: corpus):
        clear_listing_caches()
        try:
            yield corpus
        finally:
            clear_listing_caches()
