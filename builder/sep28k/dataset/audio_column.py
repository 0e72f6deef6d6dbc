"""A `datasets` audio column that needs neither torchcodec nor a system FFmpeg."""

import logging
import os
import warnings
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from datasets import Audio, Dataset, DatasetDict, Features
from datasets.features.features import register_feature
from datasets.table import embed_table_storage
lazy import soxr
lazy import torch

from sep28k.corpus import SAMPLE_RATE
lazy from sep28k.audio import encode_wav, read_audio

_FEATURE_ID = "sep28k"
_ALWAYS_STORED = {"include_in_asdict_even_if_is_default": True}


class AudioSamples(NamedTuple):
    """The equivalent of torchcodec's class: `data` is a tensor of shape (1, samples)."""

    data: Any
    pts_seconds: float
    duration_seconds: float
    sample_rate: int


class DecodedAudio(dict[str, Any]):
    """`path`, `array` and `sampling_rate`, with the methods of stock `Audio`'s decoder."""

    def get_all_samples(self) -> AudioSamples:
        """Return the whole clip."""
        return self.get_samples_played_in_range()

    def get_samples_played_in_range(
        self, start_seconds: float = 0.0, stop_seconds: float | None = None
    ) -> AudioSamples:
        """Return the samples from `start_seconds` to `stop_seconds`."""
        rate = self["sampling_rate"]
        start = max(0, round(start_seconds * rate))
        stop = None if stop_seconds is None else max(0, round(stop_seconds * rate))
        data = torch.as_tensor(self["array"][start:stop])[None]
        return AudioSamples(data, start / rate, data.shape[1] / rate, rate)


@dataclass
class ClipAudio(Audio):
    """An audio feature that decodes to a dict of `path`, `array` and `sampling_rate`.

    It is stored as stock `Audio` with the id "sep28k", so a saved copy opens anywhere. Once a
    process has created a `ClipAudio` or imported `sep28k_speakers`, columns with that id reopen as
    `ClipAudio`. Other audio columns are not affected.

    Attributes:
        sampling_rate: The rate in Hz to which the mono float32 samples are resampled.

    Example:
        >>> clips.cast_column("audio", ClipAudio(sampling_rate=8000))
    """

    sampling_rate: int | None = field(default=SAMPLE_RATE, metadata=_ALWAYS_STORED)
    id: str | None = field(default=_FEATURE_ID, repr=False, metadata=_ALWAYS_STORED)

    def __new__(cls, *_: Any, **__: Any) -> Any:
        """Register the feature, also when a worker process unpickles it."""
        register_clip_audio()
        return super().__new__(cls)

    def decode_example(
        self, value: dict[str, Any], token_per_repo_id: Any = None, caching: str | None = None
    ) -> Any:
        """Decode a local file or embedded bytes. The other arguments concern remote files."""
        if "array" in value:
            return value
        path = value["path"] or ""  # torch cannot batch None.
        samples, rate = read_audio(path, value["bytes"]), self.sampling_rate or SAMPLE_RATE
        if rate != SAMPLE_RATE:
            samples = soxr.resample(samples, SAMPLE_RATE, rate)
        return DecodedAudio(path=path, array=samples, sampling_rate=rate)

    def encode_example(self, value: Any) -> dict[str, Any]:
        """Convert a path, bytes or decoded audio to the stored `bytes` and `path`."""
        if isinstance(value, str | Path):
            return {"bytes": None, "path": os.fspath(value)}
        if isinstance(value, bytes | bytearray):
            return {"bytes": bytes(value), "path": None}
        if value.get("array") is not None:
            # A `map` may have changed the samples, so their source file is ignored.
            samples = np.asarray(value["array"], np.float32)
            return {"bytes": encode_wav(samples, int(value["sampling_rate"])), "path": None}
        return {"bytes": value.get("bytes"), "path": value.get("path")}

    def cast_storage(self, storage: pa.Array) -> pa.StructArray:
        """Cast an Arrow array to the stored type, encoding any decoded audio."""
        if pa.types.is_struct(storage.type) and storage.type.get_field_index("array") >= 0:
            encoded = [value and self.encode_example(value) for value in storage.to_pylist()]
            storage = pa.array(encoded, self.pa_type)
        return super().cast_storage(storage)


def embed_audio(clips: Dataset | DatasetDict) -> Any:
    """Embed the audio files in the rows, so that `to_parquet` writes more than their paths.

    Args:
        clips: The result of `load(audio=...)`.

    Returns:
        A `Dataset` or `DatasetDict` with the same rows and format.
    """
    if isinstance(clips, DatasetDict):
        return type(clips)({part: embed_audio(rows) for part, rows in clips.items()})
    embedded = clips.with_format("arrow").map(embed_table_storage, batched=True, batch_size=100)
    return embedded.with_format(**clips.format)


@cache
def register_clip_audio() -> None:
    """Make `datasets` reopen our stored audio columns as `ClipAudio`, and all others as before."""
    registered_class = type(Features.from_dict({"audio": {"_type": "Audio"}})["audio"])

    # `datasets` looks up a stored feature only by its type's name, which has to be "Audio".
    @dataclass
    class AudioDispatcher(registered_class):  # type: ignore[misc,valid-type]
        def __new__(cls, **stored: Any) -> Any:
            return (ClipAudio if stored.get("id") == _FEATURE_ID else registered_class)(**stored)

    logger = logging.getLogger(register_feature.__module__)
    was_disabled, logger.disabled = logger.disabled, True  # It warns of overwriting the type.
    with warnings.catch_warnings(action="ignore"):
        register_feature(AudioDispatcher, "Audio")
        register_feature(ClipAudio, "ClipAudio")  # Version 1.0 saved the column under this name.
    logger.disabled = was_disabled
