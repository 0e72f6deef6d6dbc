"""How a few voices dominate the corpus, and where the published host flag differs from ours."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from sep28k.io import DisplayTable
from sep28k.report.blocks import (
    BLUE,
    CHART_WIDTH,
    GREY,
    LIGHT_GREY,
    MAX_CHART_ROWS,
    ORANGE,
    Block,
    Chart,
    Finding,
)

_MAX_TIMELINE_EPISODES = 40
_TIMELINE_PIXELS = 600


def describe_dominance(clips: pd.DataFrame) -> Iterator[Block]:
    """Yield the share of the clips that the largest speakers have."""
    sizes = clips["speaker"].value_counts()
    if sizes.empty:
        yield "This release has no speaker labels."
        return
    yield (
        "A few people supply much of a podcast corpus. A model that is tested on voices that it "
        "was trained on may score well by recognising them."
    )
    yield Finding(
        f"By this release's labels, the largest {len(sizes.head(4))} of {len(sizes):,} speakers "
        f"supply {sizes.head(4).sum() / len(clips):.0%} of the {len(clips):,} clips."
    )
    figure = Figure(figsize=(CHART_WIDTH, 3.4))
    axes = figure.subplots()
    curves = [("published", "published_speaker", GREY), ("this release", "speaker", BLUE)]
    for label, column, colour in curves:
        shares = np.cumsum(clips[column].value_counts().to_numpy(float)) / len(clips)
        if len(shares):
            ranks = np.arange(len(shares)) + 1
            axes.plot(ranks, shares, ".-", markevery=slice(10), color=colour, label=label)
    axes.set(xscale="log", xlabel="Speakers, largest first")
    axes.set(ylim=(0, 1.02), ylabel="Share of clips")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color=LIGHT_GREY, linewidth=0.5)
    axes.legend(title="Labels", loc="upper left")
    yield Chart("dominance", "The share of all clips that the largest speakers have.", figure)
    rows = [
        [show, group["episode"].nunique(), len(group), group["speaker"].nunique()]
        for show, group in clips.groupby("show")
    ]
    yield DisplayTable("Shows", ["show", "episodes", "clips", "speakers"], rows, name="shows")


def describe_host_flags(clips: pd.DataFrame) -> Iterator[Block]:
    """Yield a comparison of the published host flag with the release's."""
    clips = clips.dropna(subset=["is_host", "published_is_host"])
    clips = clips.astype({"is_host": bool, "published_is_host": bool})
    if clips.empty:
        return
    differs = clips["is_host"] != clips["published_is_host"]
    yield Finding(
        f"The published host flag differs from this release's for {differs.sum():,} of the "
        f"{len(clips):,} clips that have both ({differs.mean():.0%})."
    )
    yield Chart(
        "host-labels",
        "Who speaks, by this release's labels, in the clips published as a host's and as a "
        "guest's. If the two agreed, the left bars would be orange and the right bars grey.",
        _plot_host_shares(clips),
    )
    if differs.any():
        show = differs.groupby(clips["show"]).sum().idxmax()
        yield Chart(
            "host-timeline",
            f"{show}, the show with most differences. Each row is one of the first "
            f"{_MAX_TIMELINE_EPISODES} episodes, with its clips in order of time.",
            _plot_host_timelines(clips[clips["show"] == show]),
        )


def _add_role_legend(figure: Figure) -> None:
    """Add the legend of the colours of hosts and guests."""
    handles = [Patch(color=ORANGE, label="a host"), Patch(color=LIGHT_GREY, label="a guest")]
    figure.legend(handles=handles, loc="outside lower center", ncols=2)


def _plot_host_shares(clips: pd.DataFrame) -> Figure:
    """Plot, for each show and published flag, the share of clips that the release gives a host."""
    shows = clips["show"].value_counts().index[:MAX_CHART_ROWS]
    figure = Figure(figsize=(CHART_WIDTH, 1.1 + 0.36 * len(shows)))
    rows = np.arange(len(shows))
    for axes, flag in zip(figure.subplots(1, 2, sharey=True), (True, False), strict=True):
        by_show = clips[clips["published_is_host"] == flag].groupby("show")["is_host"]
        host_share = by_show.mean().reindex(shows).to_numpy(float)
        segments = [(host_share, 0, ORANGE), (1 - host_share, host_share, LIGHT_GREY)]
        for shares, left, colour in segments:
            bars = axes.barh(rows, shares, 0.74, left, color=colour)
            labels = [f"{share:.0%}" if share >= 0.07 else "" for share in shares]
            axes.bar_label(bars, labels, label_type="center", fontsize=9)
        for row in rows[np.isnan(host_share)]:
            axes.text(0.5, row, "no such clip", color=GREY, size=9, ha="center", va="center")
        axes.set_title(f"Clips published as {'the host' if flag else 'a guest'}", weight="bold")
        axes.set(xlim=(0, 1), xticks=[], ylim=(len(shows) - 0.5, -0.5))
        axes.set_yticks(rows, shows)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    _add_role_legend(figure)
    return figure


def _plot_host_timelines(clips: pd.DataFrame) -> Figure:
    """Plot both host flags of one show's clips, with a row for each episode."""
    episodes = [rows.sort_values("start") for _, rows in clips.groupby("episode", sort=False)]
    episodes = episodes[:_MAX_TIMELINE_EPISODES]
    figure = Figure(figsize=(CHART_WIDTH, 1.2 + 0.1 * max(len(episodes), 8)))
    columns = {"Published": "published_is_host", "This release": "is_host"}
    positions = (np.arange(_TIMELINE_PIXELS) + 0.5) / _TIMELINE_PIXELS
    colour_map = ListedColormap([LIGHT_GREY, ORANGE])
    for axes, (title, column) in zip(figure.subplots(1, 2), columns.items(), strict=True):
        flags = [rows[column].to_numpy()[(positions * len(rows)).astype(int)] for rows in episodes]
        axes.imshow(flags, colour_map, aspect="auto", interpolation="nearest", vmin=0, vmax=1)
        axes.hlines(np.arange(len(episodes)) + 0.5, -0.5, _TIMELINE_PIXELS - 0.5, "white", lw=1)
        axes.set_title(title, weight="bold")
        axes.set_axis_off()
    _add_role_legend(figure)
    return figure
