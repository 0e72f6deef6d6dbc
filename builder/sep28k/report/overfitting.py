"""Charts of training error against held-out error, and of the smallest perceptrons' responses."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sep28k.evaluation import Result, format_experiment_name
from sep28k.report.blocks import BLUE, CHART_WIDTH, GREY, ORANGE, Block, Chart, format_label
lazy from sep28k.baselines import response_regions


def describe_overfitting(results: Sequence[Result]) -> Iterator[Block]:
    """Yield the charts for the first fold of the first result of `--model slp`."""
    for result in results:
        settings = next(iter(result["folds"].values())).get("settings", {})
        fits = {k: fit for k, fit in settings.items() if k in result["labels"] and "curve" in fit}
        if not fits:
            continue
        yield Chart(
            "overfitting",
            f"Perceptrons on acoustic cues ({format_experiment_name(result)}): squared error to "
            "the raters' vote shares against the number of parameters. They overfit where the "
            "training error keeps falling and the held-out error does not.",
            _plot_error_curves(fits),
        )
        if regions := {label: fit["regions"] for label, fit in fits.items() if "regions" in fit}:
            yield Chart(
                "regions",
                "The probability of each label, from the best two cues. In hatched regions both "
                "outputs are saturated, so the model gives no answer.",
                _plot_response_regions(regions),
            )
        return


def _plot_error_curves(fits: Mapping[str, Any]) -> Figure:
    """Plot each label's training and held-out error against the perceptron's size."""
    figure = Figure(figsize=(CHART_WIDTH, 3))
    panels = figure.subplots(1, len(fits), squeeze=False)[0]
    for axes, (label, fit) in zip(panels, fits.items(), strict=True):
        sizes = [point["parameters"] for point in fit["curve"]]
        for part, colour in (("training", ORANGE), ("held_out", BLUE)):
            errors = [point[part]["sse"] for point in fit["curve"]]
            axes.plot(sizes, errors, ".-", color=colour, label=part.replace("_", " "))
        chance = fit["curve"][0]["held_out"]["sse"]
        axes.axhline(chance, color=GREY, linestyle="--", linewidth=1, label="chance")
        axes.set(title=format_label(label), xlabel="Parameters")
        axes.yaxis.set_major_locator(MaxNLocator(4))
    panels[0].set_ylabel("Squared error per clip")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _plot_response_regions(models: Mapping[str, Any]) -> Figure:
    """Plot each two-cue perceptron's probability within three standard deviations of the mean."""
    figure = Figure(figsize=(CHART_WIDTH, 2.5))
    panels = figure.subplots(1, len(models), squeeze=False)[0]
    for axes, (label, model) in zip(panels, models.items(), strict=True):
        xs, ys = (np.linspace(-3, 3, 60)[:, None] * model["scale"] + model["mean"]).T
        probability, is_saturated = response_regions(model, xs, ys)
        contours = axes.contourf(xs, ys, probability, np.linspace(0, 1, 11), cmap="Blues")
        if is_saturated.any():
            axes.contourf(xs, ys, is_saturated, [0.5, 1], colors="none", hatches=["///"])
        x_label, y_label = (name.replace("_", " ") for name in model["features"])
        axes.set(title=format_label(label), xlabel=x_label, ylabel=y_label)
        axes.locator_params(nbins=3)
    figure.colorbar(contours, ax=panels, pad=0.01)
    return figure
