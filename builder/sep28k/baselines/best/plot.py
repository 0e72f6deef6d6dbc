"""Plot the events of one recording on a timeline."""

from math import ceil
from pathlib import Path

from matplotlib.figure import Figure

from sep28k.baselines.best.detections import Detections

#: A row spans a multiple of `_ROW_SECONDS`, the smallest that needs at most `_MAX_ROWS` rows.
_ROW_SECONDS, _MAX_ROWS = 30, 10


def plot_events(detections: Detections) -> Figure:
    """Return a figure with a lane for each type, wrapped into rows. Gaps are grey."""
    events, duration = detections.require_events(), detections.durations.item()
    labels, rates = list(events["type"].cat.categories), detections.rates.iloc[0]
    row_seconds = min(duration, _ROW_SECONDS * ceil(duration / _ROW_SECONDS / _MAX_ROWS))
    row_count = ceil(duration / row_seconds)
    figure = Figure((12, 1 + row_count * (0.35 + 0.17 * len(labels))), layout="constrained")
    for row, axes in enumerate(figure.subplots(row_count, squeeze=False)[:, 0]):
        for lane, (_, rows) in enumerate(events.groupby("type", observed=False)):
            starts, stops = rows["start_seconds"], rows["stop_seconds"]
            bars = list(zip(starts, stops - starts, strict=True))
            axes.broken_barh(bars, (lane - 0.4, 0.8), color=f"C{lane}", linewidth=0.3)
        for gap in detections.gaps.itertuples():
            axes.axvspan(gap.start_seconds, gap.stop_seconds, color="0.8")
        axes.axvspan(duration, row_count * row_seconds, color="0.8")
        axes.set(xlim=(row * row_seconds, (row + 1) * row_seconds), ylim=(len(labels) - 0.5, -0.5))
        names = [label.replace("_", " ") for label in labels]
        axes.set_yticks(range(len(labels)), names, parse_math=False)
        axes.locator_params("x", steps=[1, 3, 6, 10])
        axes.xaxis.set_major_formatter(_format_time)
        axes.tick_params(labelsize=8)
    name = Path(rates["file"]).name.encode(errors="replace").decode()
    shares = f"{rates['dysfluent_share']:.1%} dysfluent, {rates['stuttered_share']:.1%} stuttered"
    figure.suptitle(f"{name}: {len(events):,} events; time {shares}", parse_math=False)
    note = "Minutes and seconds; grey has no audio. Model-labelled events: not a clinical tool."
    figure.supxlabel(note, fontsize=9)
    return figure


def _format_time(seconds: float, _position: int) -> str:
    """Format a tick as minutes and seconds."""
    return f"{seconds // 60:.0f}:{seconds % 60:05.2f}".rstrip("0").rstrip(".")
