"""Results and comparisons from `sep28k baseline` and `sep28k score`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from more_itertools import map_reduce

from sep28k.evaluation import (
    Comparison,
    Result,
    build_result_tables,
    describe_result,
    format_estimate,
    format_experiment_name,
    get_system_name,
)
from sep28k.io import DisplayTable
from sep28k.report.blocks import (
    BLUE,
    CHART_WIDTH,
    GREY,
    LIGHT_GREY,
    MAX_CHART_ROWS,
    Block,
    Chart,
    Finding,
    Section,
    format_label,
)
lazy from sep28k.baselines import build_summary_tables

_OVERALL_MEASURES = {"macro_f1": "Macro F1", "accuracy": "Accuracy", "uar": "UAR"}
_CHART_NOTE = "A label's score is F1. The lines are 95% intervals, from resampling speakers."
_MAX_PANELS = 9
#: With more results than this, each one's tables are collapsed.
_MAX_EXPANDED_RESULTS = 3


def summarize_results(results: Sequence[Result], default_config: str) -> Iterator[Block]:
    """Yield a chart and a table of all results, and the audit's verdict on their splits."""
    if not results:
        return
    if any(result["coverage"]["share"] < 1 for result in results):
        yield (
            "Coverage is the share of a protocol's test clips that were scored. Scores on a subset "
            "are comparable only with scores on the same clips, which have the same clip hash."
        )
    by_task = map_reduce(sorted(results, key=lambda r: r["task"] != "types"), lambda r: r["task"])
    for task, group in by_task.items():
        yield from _find_best_system(group, default_config)
        names = [f"{format_experiment_name(r)}: {get_system_name(r)}" for r in group]
        caption = f"Each system under each protocol, in the task {task}. {_CHART_NOTE}"
        yield Chart(f"protocols-{task}".removesuffix("-types"), caption, _plot_scores(names, group))
    for number, table in enumerate(build_summary_tables(results), 1):
        yield replace(table, name=f"protocols-{number}".removesuffix("-1"))


def describe_verdicts(results: Sequence[Result | Comparison]) -> Iterator[Block]:
    """Yield the audit's verdict on the split of every result."""
    rows = {(format_experiment_name(r), *_get_verdict(r)): None for r in results}
    if leaky := [name for name, status, _ in rows if status == "leak"]:
        yield Finding(f"The audit found a leak in the splits of these results: {'; '.join(leaky)}.")
    if rows:
        headers = ["Experiment", "Audit", "Verdict"]
        yield DisplayTable("The audit of each result's split", headers, [*rows], 3, name="verdicts")


def _get_verdict(result: Result | Comparison) -> tuple[str, str]:
    """Return the status and the sentence of a result's audit."""
    if "audit" not in result:
        return "not checked", "This result was stored without an audit."
    audit = result["audit"]
    status = "leak" if audit["leaks"] else "passed" if audit["passed"] else "not checked"
    return status, audit["verdict"]


def describe_each_result(results: Sequence[Result | Comparison], prefix: str) -> Iterator[Block]:
    """Yield a section with all tables of each result. Their names begin with `prefix`."""
    for number, result in enumerate(results, 1):
        systems = result["systems"] if result["format"] == "sep28k-comparison" else [result]
        title = f"{', '.join(map(get_system_name, systems))} on {format_experiment_name(result)}"
        suffix = f": {title}" if len(systems) == 1 else ""
        blocks: list[Block] = [" ".join([*describe_result(result), *result["notes"]])]
        blocks += [
            replace(table, title=table.title + suffix, name=f"{prefix}-{number}-{table.name}")
            for table in build_result_tables(result, verbose=True)
        ]
        yield Section(title, blocks, is_expanded=len(results) <= _MAX_EXPANDED_RESULTS)


def plot_groups(results: Sequence[Result]) -> Iterator[Block]:
    """Yield charts by show, of results that leave one out or else the largest; and by `--by`."""
    several = [result for result in results if len(result["shows"]) > 1]
    chosen = [result for result in several if result["folds"].keys() == result["shows"].keys()]
    chosen = chosen or sorted(several, key=lambda r: (r["clips"], r["macro_f1"] or 0))[-1:]
    breakdowns = [(result, "show", result["shows"]) for result in chosen]
    breakdowns += [(r, key, by["groups"]) for r in results for key, by in r.get("by", {}).items()]
    for number, (result, column, groups) in enumerate(breakdowns, 1):
        names = sorted(sorted(groups, key=lambda name: -groups[name]["clips"])[:MAX_CHART_ROWS])
        title = f"{get_system_name(result)} on {format_experiment_name(result)}, by {column}"
        if names:
            figure = _plot_scores(names, [groups[name] for name in names])
            yield Chart(f"groups-{number}", f"{title}. {_CHART_NOTE}", figure)


def _find_best_system(results: Sequence[Result], default_config: str) -> Iterator[Finding]:
    """Yield the best system on the clips that have most results, as only those can be ranked."""
    groups = map_reduce(
        (result for result in results if result["macro_f1"] is not None),
        lambda r: (format_experiment_name(r), r["clips_sha256"], r["min_votes"]),
    )
    if groups:
        group = max(groups.values(), key=lambda g: (len(g), g[0]["config"] == default_config))
        best = max(group, key=lambda result: result["macro_f1"] or 0)
        rank = f", the highest of {len(group)} systems," if len(group) > 1 else ""
        yield Finding(
            f"On {format_experiment_name(best)}, {get_system_name(best)} has a macro F1 of "
            f"{format_estimate(best, 'macro_f1', '.2f')}{rank} where chance is "
            f"{best['macro_f1_chance']:.2f}. That is on {best['clips']:,} clips, "
            f"{best['coverage']['share']:.0%} of the test clips."
        )


def _list_estimates(scores: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
    """Return the value, interval and chance level of each measure, by its title."""
    overall = {
        title: (scores[key], scores[f"{key}_interval"], scores[f"{key}_chance"])
        for key, title in _OVERALL_MEASURES.items()
        if key in scores
    }
    return overall | {
        format_label(label): (values["f1"], values["f1_interval"], values["chance"]["f1"])
        for label, values in scores["labels"].items()
    }


def _plot_scores(names: Sequence[str], scores: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot a row for each of `names`, and a panel for each measure."""
    estimates = [*map(_list_estimates, scores)]
    titles = [*dict.fromkeys(title for row in estimates for title in row)][:_MAX_PANELS]
    figure = Figure(figsize=(CHART_WIDTH, 1.3 + 0.24 * len(names)))
    panels = figure.subplots(1, len(titles), sharey=True)
    score_style: dict[str, Any] = {"marker": "o", "markersize": 4, "color": BLUE}
    chance_style: dict[str, Any] = {"marker": "|", "markersize": 9, "color": GREY, "linestyle": ""}
    rows = range(len(names))
    for axes, title in zip(panels, titles, strict=True):
        cells = (row.get(title, (None, None, None)) for row in estimates)
        values, intervals, chances = zip(*cells, strict=True)
        lows, highs = zip(*(bounds or (0, 0) for bounds in intervals), strict=True)
        axes.hlines(rows, lows, highs, BLUE, linewidth=1.2)
        axes.plot(values, rows, linestyle="", clip_on=False, **score_style)
        axes.plot(chances, rows, **chance_style)
        axes.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6), axisbelow=True)
        axes.set_title(title[:24].replace(" rep", "\nrep"), size=11 if len(titles) < 7 else 9)
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "", "0.5", "", "1"])
        axes.grid(axis="x", color=LIGHT_GREY, linewidth=0.5)
        axes.tick_params(axis="y", length=0)
    panels[0].set_yticks(rows, [n if len(n) <= 44 else f"{n[:21]}…{n[-22:]}" for n in names])
    styles = {"score": score_style, "chance": chance_style}
    handles = [Line2D([], [], label=label, **style) for label, style in styles.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=2)
    return figure
