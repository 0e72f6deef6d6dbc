"""The sources of a model's inputs: an encoder, the user's file, or the model's own method."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xxhash

from sep28k.baselines.feature_files import find_feature_rows, read_features, validate_shape
from sep28k.baselines.model import Abilities, Detector, Model, Training
from sep28k.encoders import ENCODERS, Encoder, EncoderOptions, LayerEncoder, get_encoder
from sep28k.errors import InputError
from sep28k.io import PathLike, Table
lazy from sep28k.features import embed

_ENCODER_MEMBERS = ("name", "key", "description", "encode")


@dataclass(frozen=True)
class EncodedFeatures:
    """An encoder's vectors of the audio, through the feature cache."""

    needs_audio: ClassVar = True
    encoder: Encoder

    @property
    def name(self) -> str:
        """The encoder's short name."""
        return self.encoder.name

    @property
    def description(self) -> str:
        """The encoder in words."""
        return self.encoder.description

    @property
    def key(self) -> str:
        """A string that changes whenever the vectors of the same audio would."""
        return self.encoder.key

    @property
    def identity(self) -> str:
        """Like `key`, but equal in every precision, since a trained model applies to them all."""
        encoder = self.encoder
        if not isinstance(encoder, LayerEncoder):
            return encoder.key
        return encoder.weights.digest + ("" if getattr(encoder, "padding", True) else "-bare")

    def load_rows(self, usable: pd.DataFrame) -> np.ndarray:
        """Return the vectors for each row of `usable`, and encode the clips that are not cached."""
        vectors = embed(usable, self.encoder)
        validate_shape(f"The {self.name} encoder", vectors.shape)
        return vectors


@dataclass(frozen=True)
class PrecomputedFeatures:
    """The vectors in the user's file, which is read at the first use."""

    needs_audio: ClassVar = False
    path: Path

    @property
    def name(self) -> str:
        """The file's name without its extensions."""
        return self.path.with_name(self.path.name.removesuffix(".gz")).stem

    @property
    def description(self) -> str:
        """The file's name and the hash of its content."""
        return f"{self.path.name} (content {self.key})"

    @cached_property
    def key(self) -> str:
        """A hash of the clip names and vectors."""
        table, vectors = self._content
        digest = xxhash.xxh3_64(repr((table.cells.to_numpy().tolist(), vectors.shape)).encode())
        digest.update(vectors.data)
        return digest.hexdigest()

    def find_clips(self, clips: pd.DataFrame) -> pd.DataFrame:
        """Return the `clip_id` and the file's `row` for those of `clips` that it has, in order."""
        return find_feature_rows(self._content[0], clips)

    def load_rows(self, usable: pd.DataFrame) -> np.ndarray:
        """Return the vectors for each row of `usable`."""
        rows = (usable if "row" in usable else self.find_clips(usable))["row"]
        return self._content[1][rows.to_numpy()]

    @cached_property
    def _content(self) -> tuple[Table, np.ndarray]:
        return read_features(self.path)


@dataclass(frozen=True)
class ModelFeatures:
    """The features that a user's `Model` computes from the audio itself."""

    needs_audio: ClassVar = True
    name: ClassVar = None
    key: ClassVar = None
    description: ClassVar = None
    model: Model

    def load_rows(self, usable: pd.DataFrame) -> np.ndarray:
        """Return the model's features for each row of `usable`."""
        return self.model.features(usable)


type FeatureSource = EncodedFeatures | PrecomputedFeatures | ModelFeatures
#: An encoder, its name or options, a file, or None for the model's default.
type FeaturesLike = FeatureSource | Encoder | EncoderOptions | PathLike | None


def is_specified(features: FeaturesLike) -> bool:
    """Return True if `features` overrides a model's default."""
    return (features.name if isinstance(features, EncoderOptions) else features) is not None


def resolve_features(features: FeaturesLike, default: str | None = None) -> FeatureSource:
    """Return the source that `features` names, or else the encoder `default` or wav2vec 2.0."""
    if isinstance(features, EncodedFeatures | PrecomputedFeatures | ModelFeatures):
        return features
    if features is None or isinstance(features, EncoderOptions):
        return EncodedFeatures((features or EncoderOptions()).create_encoder(default or "w2v2"))
    if isinstance(features, str) and features.lower() in ENCODERS:
        return EncodedFeatures(get_encoder(features.lower()))
    if isinstance(features, str | os.PathLike):
        if not (path := Path(features).expanduser()).exists():
            raise InputError(
                f"{path}: there is no such file of features. The encoders are "
                f"{', '.join(ENCODERS)}."
            )
        return PrecomputedFeatures(path)
    if missing := [member for member in _ENCODER_MEMBERS if member not in dir(features)]:
        raise InputError(
            f"features must be a file or an encoder, and this {type(features).__name__} has no "
            f"{', '.join(missing)}. Save an array with np.savez(path, clip_id=..., features=...)."
        )
    return EncodedFeatures(features)


@dataclass(frozen=True)
class BaseModel(ABC):
    """A `Model` whose features come from `source`, as `get_model` returns it.

    `layer`, counted from 1, replaces the search for a layer.
    """

    source: FeatureSource
    layer: int | None = None

    @property
    @abstractmethod
    def name(self) -> str:
        """The model's name in results."""

    @property
    @abstractmethod
    def can(self) -> Abilities:
        """What the model can do. A registered model sets this as a class attribute."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The options that the user chose."""
        layer = {"layer": self.layer} if self.can.layer else {}
        return {"encoder": self.source.description, **layer}

    def features(self, usable: pd.DataFrame) -> np.ndarray:
        """Return the inputs for each row of `usable`."""
        return self.source.load_rows(usable)

    @abstractmethod
    def fit(self, training: Training) -> Detector:
        """Train on one fold."""
