"""How well each episode's clips cluster by speaker."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sep28k.corpus import EPISODE_COLUMNS
from sep28k.release import Release
from sep28k.report.blocks import BLUE, CHART_WIDTH, COLOURS, GREY, Block, Chart


def describe_cluster_quality(release: Release, clips: pd.DataFrame) -> Iterator[Block]:
    """Yield a chart of the silhouettes of each clustering that has them."""
    prefixes = {"the published clusters": "published_"}
    if not release.has_published_quality:
        suffix = ", before corrections" if "corrections" in release.manifest else ""
        prefixes[f"this release's speakers{suffix}"] = ""
    if clips[[f"{prefix}silhouette" for prefix in prefixes.values()]].isna().all(axis=None):
        yield "This release has no silhouettes; the speakers command computes them."
        return
    yield (
        "A clip's silhouette is near 1 if it lies well inside its cluster, and below 0 if it is "
        "closer to another. It shows whether an episode's voices were separated, not whether they "
        "got the right names."
    )
    for title, prefix in prefixes.items():
        columns = {"value": clips[f"{prefix}silhouette"], "cluster": clips[f"{prefix}speaker"]}
        silhouettes = clips[EPISODE_COLUMNS].assign(**columns).dropna()
        means = silhouettes.groupby(EPISODE_COLUMNS)["value"].mean().sort_values()
        if len(means):
            yield Chart(
                f"{prefix}silhouettes".replace("_", "-"),
                f"Silhouettes of {title}: the mean over {len(means):,} episodes is "
                f"{means.mean():.2f}. In the three episodes, each colour is a cluster and the "
                "dashed line is the episode's mean.",
                _plot_silhouettes(silhouettes, means),
            )


def _plot_silhouettes(silhouettes: pd.DataFrame, means: pd.Series) -> Figure:
    """Plot a histogram of the sorted episode `means`, and the worst, median and best episodes."""
    figure = Figure(figsize=(CHART_WIDTH, 3.2))
    overview, *panels = figure.subplots(1, 4)
    overview.hist(means, np.linspace(min(means.min(), 0), 1, 26), color=BLUE)
    overview.set(title="All episodes", xlabel="Mean silhouette", ylabel="Episodes")
    ranks = {"Worst": 0, "Median": len(means) // 2, "Best": -1}
    for axes, (rank, index) in zip(panels, ranks.items(), strict=True):
        _plot_episode(axes, silhouettes.groupby(EPISODE_COLUMNS).get_group(means.index[index]))
        axes.set_title(f"{rank}\n{' '.join(means.index[index])[:26]}")
    return figure


def _plot_episode(axes: Axes, silhouettes: pd.DataFrame) -> None:
    """Plot one episode's sorted silhouettes by cluster."""
    bottom = 0.0
    for colour, (_, values) in zip(cycle(COLOURS), silhouettes.groupby("cluster")["value"]):
        edges = bottom + np.arange(len(values) + 1)
        axes.stairs(np.sort(values), edges, orientation="horizontal", fill=True, color=colour)
        bottom = edges[-1] + 0.03 * len(silhouettes)
    axes.axvline(silhouettes["value"].mean(), color=GREY, linestyle="--", linewidth=1)
    axes.set(xlim=(min(silhouettes["value"].min(), -0.2), 1), yticks=[], xlabel="Silhouette")
    axes.spines["left"].set_visible(False)
