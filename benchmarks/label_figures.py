"""The evidence on the published host labels, and its plots, for `labels.py`."""

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

from sep28k.audio import read_audio
from sep28k.corpus import SAMPLE_RATE
from sep28k.speakers import normalize_rows

HOST_COLOUR, GUEST_COLOUR, NEUTRAL_COLOUR = "#d55e00", "#0072b2", "#777777"
HOST_FLAGS = {"published": "published_is_host", "our": "is_host"}
#: Pairs and pitch use every n-th clip.
SAMPLE_STEP = 5


def compute_pair_cosines(clips, embeddings):
    """Return the cosine similarities of pairs of clips, by the pair's published labels."""
    clips, vectors = clips[::SAMPLE_STEP], normalize_rows(embeddings[::SAMPLE_STEP])
    cosine = vectors @ vectors.T
    is_top = clips["published_speaker"].isin([clips["published_speaker"].mode()[0]]).to_numpy()

    def compare_columns(*columns):
        codes = clips.groupby(list(columns)).ngroup().to_numpy()
        return codes[:, None] == codes

    is_pair = np.triu(np.ones_like(cosine, bool), 1)
    is_top_pair = is_pair & np.outer(is_top, is_top)
    is_same_episode = compare_columns("show", "episode")
    return {
        "largest speaker, same episode": cosine[is_top_pair & is_same_episode],
        "largest speaker, different episodes": cosine[is_top_pair & ~is_same_episode],
        "different shows": cosine[is_pair & ~compare_columns("show")],
    }


def describe_top_speaker(clips, embeddings, reference):
    """Describe the largest published speaker's cohesion, and the largest acoustic voice."""
    cosines = compute_pair_cosines(clips, embeddings)
    largest = reference[reference["voice"] == reference["voice"].mode()[0]]
    return {
        "median_cosine": {name: float(np.median(values)) for name, values in cosines.items()},
        "clips": len(largest),
        "episodes": largest.groupby("show")["episode"].nunique().to_dict(),
        "in_sep28k_e": largest["published_sep28k_e"].value_counts().to_dict(),
    }


def estimate_pitch(path):
    """Return a clip's median fundamental frequency in Hz, by autocorrelation."""
    frames = sliding_window_view(read_audio(path), 640)[::160]
    spectrum = np.fft.rfft(frames - frames.mean(axis=1, keepdims=True), 1280)
    correlation = np.fft.irfft(np.abs(spectrum) ** 2)
    strength = correlation[:, 45:230] / (correlation[:, :1] + 1e-9)  # 70 to 355 Hz
    is_voiced = (strength.max(axis=1) > 0.5) & (correlation[:, 0] > 0.1 * correlation[:, 0].max())
    lags = 45 + strength.argmax(axis=1)[is_voiced]
    return np.median(SAMPLE_RATE / lags) if len(lags) else np.nan


def compare_pitch(clips):
    """Return the median pitch by role in HeStutters, which has a female host and male guests."""
    clips = clips[clips["show"] == "HeStutters"][::SAMPLE_STEP]
    pitch = clips["path"].map(estimate_pitch)
    return {
        f"{name} {role}": pitch[clips[column].isin([flag])].median()
        for name, column in HOST_FLAGS.items()
        for role, flag in (("host", True), ("guests", False))
    }


def plot_pair_cosines(clips, embeddings):
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes, bins = figure.subplots(), np.linspace(-0.3, 0.9, 61)
    colours = GUEST_COLOUR, HOST_COLOUR, NEUTRAL_COLOUR
    cosines = compute_pair_cosines(clips, embeddings)
    for (name, values), colour in zip(cosines.items(), colours, strict=True):
        axes.hist(values, bins, density=True, histtype="step", lw=2, color=colour, label=name)
    axes.set(xlabel="ECAPA cosine similarity of two clips", yticks=[])
    axes.set_title("Pairs of clips, by their published labels")
    axes.legend(frameon=False)
    axes.spines[["left", "top", "right"]].set_visible(False)
    return figure


def plot_host_cosines(clips, embeddings, reference):
    """Plot each one-host show's similarities to its recurring voice, by both host flags."""
    vectors, hosts = normalize_rows(embeddings), reference[reference["is_host"].isin([True])]
    episode_counts = hosts.groupby("show")["episode"].nunique()
    shows = episode_counts[episode_counts > 1].sort_values(ascending=False).index
    figure = Figure(figsize=(12, 4), layout="constrained")
    grid = figure.subplots(2, len(shows), sharex=True, sharey="col")
    for column, show in zip(grid.T, shows, strict=True):
        in_show = (clips["show"] == show).to_numpy()
        is_member = clips["clip_id"].isin(hosts["clip_id"]).to_numpy() & in_show
        cosine = vectors[in_show] @ normalize_rows(vectors[is_member].sum(axis=0))
        column[0].set_title(f"{show}\n{in_show.sum():,} clips", size=11)
        for axes, flag in zip(column, HOST_FLAGS.values(), strict=True):
            is_host = clips[flag].isin([True]).to_numpy()[in_show]
            axes.hist(
                [cosine[is_host], cosine[~is_host]],
                np.linspace(-0.2, 0.9, 34),
                stacked=True,
                color=[HOST_COLOUR, GUEST_COLOUR],
                label=["labelled host", "labelled guest"],
            )
            axes.set(yticks=[])
            axes.spines[["left", "top", "right"]].set_visible(False)
    for axes, name in zip(grid[:, 0], HOST_FLAGS, strict=True):
        axes.set_ylabel(f"{name} labels")
    legend = grid[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=2, frameon=False)
    figure.supxlabel("ECAPA cosine similarity of a clip to its show's recurring voice", size=11)
    return figure


def plot_host_labels(clips):
    """Plot who speaks, by our labels, in the clips published as the host's and as a guest's."""
    shows = clips["show"].value_counts().index[::-1]
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = {"the host": True, "a guest": False}
    for axes, (role, flag) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        selected = clips[clips["published_is_host"].isin([flag])]
        share = (
            selected.groupby("show")["is_host"]
            .mean()
            .reindex(shows)
            .to_numpy(float, na_value=np.nan)
        )
        for widths, left, colour, name in (
            (share, 0, "#e69f00", "a host speaks (our labels)"),
            (1 - share, share, "#ced2d7", "a guest speaks (our labels)"),
        ):
            widths = np.nan_to_num(widths)
            bars = axes.barh(shows, widths, left=np.nan_to_num(left), color=colour, label=name)
            axes.bar_label(
                bars, [f"{w:.0%}" if w > 0.08 else "" for w in widths], label_type="center"
            )
        for row in np.flatnonzero(np.isnan(share)):
            axes.text(0.5, row, "no clip has this flag", ha="center", va="center", color="#666666")
        axes.set_title(f"Clips published as {role}", loc="left", weight="bold")
        axes.set(xticks=[], xlim=(0, 1), frame_on=False)
        axes.tick_params(length=0)
    legend = axes.get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False)
    return figure
