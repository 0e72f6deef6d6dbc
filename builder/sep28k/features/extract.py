"""The extraction loop: threads decode and encode clips, while the caller writes to the cache."""

import logging
import random
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import batched

import numpy as np
from more_itertools import map_reduce
from tqdm import tqdm
lazy import pandas as pd

from sep28k.audio import read_audio
from sep28k.corpus import SAMPLE_RATE
from sep28k.encoders import Encoder, InvalidAudioError, PretrainedEncoder, TransformerEncoder
from sep28k.errors import InputError
from sep28k.features.cache import FeatureCache
from sep28k.features.frames import FrameEncoder
from sep28k.io import map_in_threads

logger = logging.getLogger(__name__)

FLUSH_INTERVAL_SECONDS = 2.0
_TYPICAL_CLIP_SECONDS = 3

#: Arrays by cache key, and then by the digest of their clip.
type _Arrays = defaultdict[str, dict[str, np.ndarray]]


def embed(audio: pd.DataFrame, encoder: Encoder) -> np.ndarray:
    """Return the features of clips as one array. Only clips that are not cached are encoded.

    Args:
        audio: A table with the columns `path` and `digest`, such as `find_audio(...).usable`.
        encoder: The encoder.

    Returns:
        The encoder's output for each row of `audio`, stacked in that order.

    Raises:
        InputError: If a clip cannot be decoded or encoded.
    """
    stacked = np.empty((0, 0), np.float32)
    for index, array in enumerate(stream(audio, encoder)):
        if index == 0:
            stacked = np.empty((len(audio), *array.shape), array.dtype)
        stacked[index] = array
    return stacked


def stream(audio: pd.DataFrame, encoder: Encoder) -> Iterator[np.ndarray]:
    """Return the features of clips one by one, for features that do not fit in memory.

    Args:
        audio: As for `embed`.
        encoder: The encoder.

    Returns:
        An iterator over read-only arrays, in the order of `audio`.
    """
    fill(audio, encoder)
    return FeatureCache(encoder.key).read(audio["digest"])


def fill(audio: pd.DataFrame, encoder: Encoder) -> int:
    """Encode the clips that the cache lacks, in constant memory.

    For `w2v2` and `whisper`, one pass stores both the layer means and the detector's frames. A
    killed run loses two seconds of work at most, and concurrent processes share the work.

    Args:
        audio: As for `embed`.
        encoder: The encoder.

    Returns:
        The number of clips that were encoded.
    """
    cache = FeatureCache(encoder.key)
    paths = dict(zip(audio["digest"], audio["path"], strict=True))
    if not (pending := sorted(cache.find_missing(paths))):
        return 0
    logger.info("Encoding %s clips with %s", f"{len(pending):,}", encoder.description)
    # With a different order in each process, concurrent runs rarely encode the same clip.
    random.Random().shuffle(pending)
    job_size = max(1, getattr(encoder, "batch_seconds", 0) // _TYPICAL_CLIP_SECONDS)
    progress = _create_progress_bar(encoder.name, len(pending))
    unsaved: _Arrays = defaultdict(dict)

    def generate_jobs() -> Iterator[dict[str, str]]:
        for digests in batched(pending, max(32, job_size), strict=False):
            missing = cache.find_missing(digests)
            progress.update(len(digests) - len(missing))
            for job in batched(missing, job_size, strict=False):
                yield {digest: paths[digest] for digest in job}

    def flush_arrays() -> None:
        # The requested key is written last, so that a killed run never leaves it without the other.
        for key in sorted(unsaved, key=lambda key: key == encoder.key):
            FeatureCache(key).write(unsaved.pop(key))

    encoded_count, flush_time = 0, time.monotonic()
    results = map_in_threads(
        lambda job: _encode_files(job, encoder), generate_jobs(), first_in_caller=True, prefetch=2
    )
    with progress:
        try:
            for result in results:
                for key, arrays in result.items():
                    unsaved[key].update(arrays)
                encoded_count += len(result[encoder.key])
                progress.update(len(result[encoder.key]))
                if time.monotonic() - flush_time >= FLUSH_INTERVAL_SECONDS:
                    flush_arrays()
                    flush_time = time.monotonic()
        finally:
            flush_arrays()
    return encoded_count


def _create_progress_bar(name: str, total: int) -> tqdm:
    # If the caller has enabled logging, a batch job's log also gets a line every 20 s.
    return tqdm(
        total=total,
        desc=name,
        unit="clip",
        smoothing=0.05,
        delay=2,
        disable=False if logger.isEnabledFor(logging.INFO) else None,
        mininterval=0.2 if sys.stderr and sys.stderr.isatty() else 20,
        maxinterval=60,
    )


def _encode_files(paths: Mapping[str, str], encoder: Encoder) -> _Arrays:
    """Encode files, given by digest, in batches of equal length."""
    waves = {digest: read_audio(path) for digest, path in paths.items()}
    result: _Arrays = defaultdict(dict)
    for length, digests in map_reduce(waves, lambda digest: len(waves[digest])).items():
        batch_size = max(1, getattr(encoder, "batch_seconds", 0) * SAMPLE_RATE // max(length, 1))
        for batch in batched(digests, batch_size, strict=False):
            try:
                outputs = _encode_batch(np.stack([waves[digest] for digest in batch]), encoder)
            except InvalidAudioError as error:
                raise InputError(f"{paths[batch[0]]}: {error}") from error
            for key, arrays in outputs.items():
                if not (is_finite := np.isfinite(arrays).reshape(len(batch), -1).all(1)).all():
                    raise InputError(
                        f"{paths[batch[is_finite.argmin()]]}: the output of the {encoder.name} "
                        "encoder is not finite."
                    )
                result[key].update(zip(batch, arrays, strict=True))
    return result


def _encode_batch(waves: np.ndarray, encoder: Encoder) -> dict[str, np.ndarray]:
    """Return the encoder's output by cache key, with any other that the same pass provides."""
    match encoder:
        case FrameEncoder():
            return encoder.encode_with_means(waves)
        case TransformerEncoder():
            return FrameEncoder(encoder).encode_with_means(waves)
        case PretrainedEncoder():
            return {encoder.key: encoder.encode_batch(waves)}
        case _:
            return {encoder.key: np.stack([encoder.encode(wave) for wave in waves])}
