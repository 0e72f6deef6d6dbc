"""SEP-28k with speaker labels and speaker-exclusive splits, for Hugging Face `datasets`.

Importing this module makes saved copies of this dataset reopen with `ClipAudio`, which needs no
torchcodec. The audio columns of other datasets are not affected.

Example:
    >>> import sep28k_speakers
    >>> dataset = sep28k_speakers.load("sep28k_x2", audio="clips", min_speaker_confidence=0.9)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import datasets
import pyarrow as pa

from sep28k.dataset import ClipAudio, build_dataset_info, collate, load, register_clip_audio
from sep28k.release import DATASET_VERSION, open_release, read_official_configs

__all__ = ["ClipAudio", "Sep28kConfig", "Sep28kSpeakers", "collate", "load"]

register_clip_audio()


@dataclass
class Sep28kConfig(datasets.BuilderConfig):
    """A config of the official release, or of the release in the directory `release`."""

    release: str | None = None

    def create_config_id(self, config_kwargs: dict[str, Any], custom_features: Any = None) -> str:
        """Return a cache key of the content, so that a rebuilt release is never served stale."""
        release = open_release(self.release)
        entry = release.manifest["configs"][release.resolve_config_name(self.name)]
        return super().create_config_id({"content": entry["content_sha256"][:16]}, custom_features)


class Sep28kSpeakers(datasets.ArrowBasedBuilder):
    """A `DatasetBuilder` with the same rows as `load`.

    Args:
        config_name: The config's name; `sep28k_x2` by default.
        **kwargs: `release`, a release's directory, and the arguments of `DatasetBuilder`.
    """

    VERSION = datasets.Version(DATASET_VERSION)
    BUILDER_CONFIG_CLASS = Sep28kConfig
    BUILDER_CONFIGS = [  # noqa: RUF012 - `datasets` declares it as a list.
        Sep28kConfig(name=name, version=DATASET_VERSION) for name in read_official_configs()
    ]
    DEFAULT_CONFIG_NAME = "sep28k_x2"

    def __init__(self, *args: Any, config_name: str | None = None, **kwargs: Any) -> None:
        if kwargs.get("release"):  # A local release has its own configs and default.
            name = config_name or kwargs.get("name")
            kwargs["name"] = open_release(kwargs["release"]).resolve_config_name(name)
            config_name = None
        super().__init__(*args, config_name=config_name, **kwargs)

    def _info(self) -> datasets.DatasetInfo:
        release = open_release(self.config.release)
        features = datasets.Features.from_arrow_schema(release.schema)
        return build_dataset_info(release, self.config.name, features)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        parts = open_release(self.config.release).configs[self.config.name]
        return [datasets.SplitGenerator(part, {"part": part}) for part in parts]

    def _generate_tables(self, part: str) -> Iterator[tuple[int, pa.Table]]:
        yield 0, open_release(self.config.release).read_part(self.config.name, part)
