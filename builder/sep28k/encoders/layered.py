"""The base class of encoders in Transformers' file format, which have an output for each layer."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

lazy import numpy as np
lazy from huggingface_hub import snapshot_download

from sep28k.encoders.hardware import limit_to_one_thread
from sep28k.encoders.pretrained import PretrainedEncoder
from sep28k.encoders.weights import Weights, translate_hub_errors, translate_load_errors
from sep28k.errors import InputError
lazy from sep28k.corpus import SAMPLE_RATE

_CONFIG_FILES = ("config.json", "preprocessor_config.json", "processor_config.json")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")


class TransformerEncoder(PretrainedEncoder):
    """A `LayerEncoder`. `model` is a directory, or `org/name[@revision]` on the Hub."""

    #: The name of the model family in messages.
    family: ClassVar[str]
    pinned_layer_count: ClassVar[int]
    #: The key in config.json that counts the layers, and a key that only this family has.
    layer_count_key: ClassVar[str]
    family_key: ClassVar[str]
    #: Glob patterns of weight files. The first pattern that matches is used.
    weight_patterns: ClassVar[tuple[str, ...]]

    @property
    def layer_count(self) -> int:
        """The number of transformer layers. The pinned model needs no download for it."""
        return self.pinned_layer_count if self.is_pinned else self._config[self.layer_count_key]

    def encode_batch(self, waves: np.ndarray) -> np.ndarray:
        """Return (clips, layers, channels): each transformer layer's mean over time."""
        with limit_to_one_thread():
            return self.run_network(waves).mean(2).cpu().numpy()

    def frames(self, wave: np.ndarray, depth: int | None = None) -> np.ndarray:
        """Return (layers, frames, channels) of the first `depth` layers, at 50 frames a second."""
        return self.run_network(wave[None], depth)[0].cpu().numpy()

    @cached_property
    def _config(self) -> dict[str, Any]:
        """The model's configuration, with its feature extractor's under "feature_extractor"."""
        directory = self.weights.get_directory()
        with translate_load_errors(directory):
            paths = (directory / name for name in _CONFIG_FILES)
            contents = (path.read_bytes() if path.exists() else "{}" for path in paths)
            config, extractor, processor = map(json.loads, contents)
            # As in Transformers, the settings inside a processor's file take precedence.
            extractor = processor.get(
                "feature_extractor", processor.get("audio_processor", extractor)
            )
            is_of_family = {self.layer_count_key, self.family_key} <= config.keys()
            if not is_of_family or extractor.get("sampling_rate", SAMPLE_RATE) != SAMPLE_RATE:
                raise InputError(
                    f"{directory}: this is not a {self.family} model of audio at 16 kHz "
                    f"(its model_type is {config.get('model_type')!r})."
                )
        return config | {"feature_extractor": extractor}

    def _resolve_weights(self, model: str | Path | None) -> Weights:
        origin = self.pinned_weights.origin
        if model is None or model in (origin, origin.partition("@")[0]):
            return self.pinned_weights
        directory = Path(model).expanduser()
        if directory.is_dir():
            return Weights.from_files(f"a local {self.family} model", self._list_files(directory))
        is_hub_name = isinstance(model, str) and _HUB_NAME.fullmatch(model)
        if not is_hub_name or Path(directory.parts[0]).is_dir():
            raise InputError(f"{model}: this is neither a directory nor a Hub name like org/model.")
        name, _, revision = str(model).partition("@")
        for pattern in self.weight_patterns:
            with translate_hub_errors(name, f"--{self.name}"):
                patterns = [*_CONFIG_FILES, pattern]
                directory = Path(
                    snapshot_download(name, revision=revision or None, allow_patterns=patterns)
                )
            if any(directory.glob(pattern)):
                break
        return Weights.from_files(f"{name}@{directory.name}", self._list_files(directory))

    def _list_files(self, directory: Path) -> list[Path]:
        matches = (list(directory.glob(pattern)) for pattern in self.weight_patterns)
        weight_files = next(filter(None, matches), [])
        if not weight_files or not (directory / "config.json").is_file():
            raise InputError(
                f"{directory}: a model needs config.json, and model.safetensors or "
                "pytorch_model.bin."
            )
        config_files = [directory / name for name in _CONFIG_FILES if (directory / name).is_file()]
        # Saved models name their encoder by the digest of these files. The processor's file counts
        # only if it changes the features, so that the digests of all other directories are stable.
        if (processor_file := directory / _CONFIG_FILES[-1]) in config_files and not re.search(
            rb'"do_normalize":\s*false', processor_file.read_bytes()
        ):
            config_files.remove(processor_file)
        return [*config_files, *weight_files]
