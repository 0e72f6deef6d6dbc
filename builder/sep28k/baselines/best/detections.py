"""The result of applying a detector to recordings."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sep28k.errors import InputError

INTERVAL_COLUMNS = ["file", "start_seconds", "stop_seconds"]
#: Interjections are dysfluent, but clinicians do not count them as stuttering.
NOT_STUTTERED = ("interjection",)
NO_EVENTS_MESSAGE = (
    "Only the model best finds events; this one scores whole windows, for a CSV file."
)


@dataclass(frozen=True)
class Detections:
    """The windows and events that `detect` found.

    Attributes:
        windows: A row for each window: `file`, `start_seconds`, `stop_seconds`, `<label>_pred`,
            `<label>_score` and `seen_in`. The last is `train` or `validation` if the detector saw
            a clip or episode of the file's name, and absent if it does not list its clips.
        events: A row for each event: `file`, `start_seconds`, `stop_seconds`, `type` and `score`.
            None if the detector scores only whole windows.
        gaps: The `file`, `start_seconds` and `stop_seconds` of each interval without decodable
            audio, such as a damaged stretch.
        unreadable: The error message for each file that has no rows.
    """

    windows: pd.DataFrame
    events: pd.DataFrame | None
    gaps: pd.DataFrame
    unreadable: dict[str, str]

    @property
    def durations(self) -> pd.Series:
        """Each file's duration in seconds, including its gaps."""
        return self.windows.groupby("file", sort=False)["stop_seconds"].max()

    @property
    def rates(self) -> pd.DataFrame:
        """A row for each file: `minutes` of audio, `<label>_per_minute`, and two shares of time.

        `dysfluent_share` lies in any event, and `stuttered_share` in any but an interjection.
        """
        events = self.require_events()
        seconds = self.durations - self._measure_coverage(self.gaps)
        counts = pd.crosstab(events["file"], events["type"])
        counts = counts.reindex(seconds.index, columns=events["type"].cat.categories, fill_value=0)
        rates = counts.div(seconds / 60, axis=0).add_suffix("_per_minute")
        rates.insert(0, "minutes", seconds / 60)
        rates["dysfluent_share"] = self._measure_coverage(events) / seconds
        stuttered = events[~events["type"].isin(NOT_STUTTERED)]
        rates["stuttered_share"] = self._measure_coverage(stuttered) / seconds
        return rates.rename_axis(columns=None).reset_index(names="file")

    def require_events(self) -> pd.DataFrame:
        """Return `events`, or raise `InputError` if the detector finds none."""
        if self.events is None:
            raise InputError(NO_EVENTS_MESSAGE)
        return self.events

    def _measure_coverage(self, intervals: pd.DataFrame) -> pd.Series:
        """Return the seconds of each file that lie in at least one of `intervals`."""
        durations, intervals = self.durations, intervals.sort_values("start_seconds")
        files = intervals["file"]
        stops = np.minimum(intervals["stop_seconds"], files.map(durations)).astype(float)
        previous_stops = stops.groupby(files).cummax().groupby(files).shift(fill_value=0)
        added = (stops - np.maximum(intervals["start_seconds"], previous_stops)).clip(lower=0)
        return added.groupby(files).sum().reindex(durations.index, fill_value=0).astype(float)
