"""Filter clips by the paper's quality criteria, by votes on the audio, and by availability."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from math import inf
from numbers import Real
from typing import Any
lazy from difflib import get_close_matches

lazy import numpy as np
lazy import pyarrow as pa

from sep28k.corpus import SEP28K_LABELS, Labels
from sep28k.errors import InputError

logger = logging.getLogger(__name__)


def _define_bound(column: str, minimum: float = 0, maximum: float = inf) -> Any:
    """Return a field that bounds `column`, with the range of its valid values."""
    return field(default=None, metadata={"column": column, "range": (minimum, maximum)})


def _define_flag(column: str | None, help_text: str) -> Any:
    """Return a boolean field that, if set, requires `column` to be true."""
    return field(default=False, metadata={"column": column, "help": help_text})


@dataclass(frozen=True)
class Filters:
    """Inclusive bounds on a release's columns.

    A field `min_<column>` or `max_<column>` bounds that column. A null means that a metric is
    undefined, as the silhouette is in an episode with one speaker. That does not indicate a bad
    clip, so nulls pass by default.

    Attributes:
        episode_clusters_above_average: Keep only the clips for which this column is true.
        online_only: Keep only the clips with `in_online_subset`, which can still be downloaded.
        drop_nulls: Also remove the clips that have a null in a filtered column.

    Raises:
        InputError: If a bound is outside the range of its column.

    Example:
        `Filters(min_speaker_confidence=0.9, max_music_votes=0, online_only=True)`
    """

    min_speaker_confidence: float | None = _define_bound("speaker_confidence", 0, 1)
    min_silhouette: float | None = _define_bound("silhouette", -1, 1)
    min_episode_silhouette: float | None = _define_bound("episode_silhouette", -1, 1)
    min_episode_variance_ratio: float | None = _define_bound("episode_variance_ratio")
    max_published_host_distance: float | None = _define_bound("published_host_distance", 0, 2)
    max_poor_audio_quality_votes: int | None = _define_bound("poor_audio_quality_votes")
    max_difficult_to_understand_votes: int | None = _define_bound("difficult_to_understand_votes")
    max_music_votes: int | None = _define_bound("music_votes")
    max_no_speech_votes: int | None = _define_bound("no_speech_votes")
    max_unsure_votes: int | None = _define_bound("unsure_votes")
    episode_clusters_above_average: bool = _define_flag(
        "episode_clusters_above_average", "only episodes whose clusters are all above average"
    )
    drop_nulls: bool = _define_flag(None, "remove clips with a null in a filtered column")
    online_only: bool = _define_flag("in_online_subset", "only clips that can still be downloaded")

    def __post_init__(self) -> None:
        for bound in fields(self):
            value = getattr(self, bound.name)
            if bound.default is False:
                if value not in (True, False, None):
                    raise InputError(f"{bound.name} must be True or False, not {value!r}.")
            elif value is not None:
                minimum, maximum = bound.metadata["range"]
                if not (isinstance(value, Real) and minimum <= value <= maximum):
                    raise InputError(
                        f"{bound.name} must be a number from {minimum} to {maximum}, not {value!r}."
                    )

    def get_bounds(self) -> dict[str, tuple[float, float]]:
        """Return the minimum and maximum value allowed in each filtered column."""
        values = self.to_dict()
        return {
            column: (-inf, value) if bound.name.startswith("max_") else (value, inf)
            for bound in fields(self)
            if (column := bound.metadata["column"])
            and (value := values.get(bound.name)) is not None
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, as a result records them."""
        return {k: v for k, v in vars(self).items() if v is not None and v is not False}

    def apply(self, clips: pa.Table, name: str, labels: Labels = SEP28K_LABELS) -> pa.Table:
        """Return the clips that pass, and log how the label rates of the part `name` change."""
        if not (bounds := self.get_bounds()):
            return clips
        if self.online_only and (
            "in_online_subset" not in clips.column_names
            or 0 < len(clips) == clips["in_online_subset"].null_count
        ):
            raise InputError(
                "--online-only (online_only=True) needs the column in_online_subset, which this "
                "release lacks. The official dataset has it from version 1.2.0."
            )
        kept, undefined = np.ones(len(clips), bool), np.zeros(len(clips), bool)
        for column, (minimum, maximum) in bounds.items():
            if column not in clips.column_names:
                raise InputError(f"This corpus has no column {column} to filter by.")
            if column.endswith("_votes") and maximum > labels.raters:
                raise InputError(
                    f"max_{column} must be a number from 0 to {labels.raters}, not {maximum}."
                )
            values = np.asarray(clips[column].cast("float64"))
            if column == "in_online_subset":
                values = np.nan_to_num(values)  # A clip of unknown availability is not online.
            kept &= ~((values < minimum) | (values > maximum))
            undefined |= np.isnan(values)
        if self.drop_nulls:
            kept &= ~undefined
        message = f"Filters keep {kept.sum():,} of {len(kept):,} clips in {name}"
        if null_count := (kept & undefined).sum():
            message += f" ({null_count:,} with a null metric)"
        if kept.any() and labels.types:
            flags = {label: np.asarray(clips[label]) for label in labels.types}
            message += ": " + ", ".join(
                f"{label} {positive.mean():.1%} -> {positive[kept].mean():.1%}"
                for label, positive in flags.items()
            )
        # Filters bias the label rates, which users should see without setting up logging.
        logger.warning("%s.", message)
        return clips.filter(kept)


#: Filters, their fields as a mapping, or None for no filter.
type FiltersLike = Filters | Mapping[str, Any] | None


def resolve_filters(filters: FiltersLike) -> Filters:
    """Return `filters` as a `Filters`, suggesting the closest name for an unknown one."""
    if isinstance(filters, Filters):
        return filters
    names = [bound.name for bound in fields(Filters)]
    if not isinstance(filters, Mapping | None):
        raise InputError(f"Give filters by name, such as {{{names[0]!r}: 0.9}}.")
    for name in filters or {}:
        if name not in names:
            matches = get_close_matches(name, names, n=1)
            hint = f"Did you mean {matches[0]}?" if matches else f"They are {', '.join(names)}."
            raise InputError(f"There is no filter {name!r}. {hint}")
    return Filters(**filters or {})
