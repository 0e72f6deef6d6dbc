"""Convert a result to the tables that the terminal, the report and LaTeX files show."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sep28k.evaluation.results import COMPARISON_FORMAT
from sep28k.evaluation.thresholds import NEVER
from sep28k.io import DisplayTable, TableFormat, format_cell, render_table

#: A result, or any object within it.
type _Json = Mapping[str, Any]

_OVERALL_TITLES = {"macro_f1": "macro F1", "accuracy": "accuracy", "uar": "UAR"}
_FIT_TITLES = {"sse": "SSE", "g2": "G2", "pc": "Pc", "error": "error"}
_SHORT_LABELS = {
    "interjection": "interj.",
    "prolongation": "prolong.",
    "sound_repetition": "sound rep.",
    "word_repetition": "word rep.",
}
#: A longer table is cut to its largest groups.
_MAX_ROWS = 30


def as_text(result: _Json, *, verbose: bool = False, table_format: TableFormat = "text") -> str:
    """Render a result or a comparison, as `sep28k score` prints it.

    Args:
        result: The return value of `score_predictions` or `read_result`, or a run's `result`.
        verbose: Whether to add the table of the fit to the votes.
        table_format: "text", "markdown", "latex" or "html". In all but text, the description
            and the notes form one paragraph below the first table.

    Returns:
        The description, the tables and the notes. The JSON has more figures.
    """
    first, *others = build_result_tables(result, verbose=verbose)
    description, notes = "\n".join(describe_result(result)), "\n".join(result["notes"])
    if table_format == "text":
        return "\n\n".join([description, *map(render_table, [first, *others]), notes]).rstrip()
    first = replace(first, note=" ".join(f"{description}\n{first.note}\n{notes}".splitlines()))
    return "\n\n".join(render_table(table, table_format) for table in [first, *others])


def describe_result(result: _Json) -> list[str]:
    """Return the sentences that say what was scored, how, and whether the split leaks."""
    systems, coverage, votes = _get_systems(result), result["coverage"], result["min_votes"]
    speakers = f"{result['speakers']:,} speakers" if result["speakers"] else "speakers unknown"
    lines = [
        f"{', '.join(systems)} on {format_experiment_name(result)}: {coverage['scored']:,} of "
        f"{coverage['total']:,} clips ({coverage['share']:.1%}), {speakers}, "
        f"clip hash {result['clips_sha256'][:12]}.",
        f"A label holds from {votes} vote{'s' * (votes > 1)}.",
    ]
    methods: dict[str, list[str]] = {}
    for name, system in systems.items():
        if "thresholds" in system:
            methods.setdefault(system["thresholds"]["how"], []).append(name)
    for how, names in methods.items():
        lines.append(f"Thresholds{f' of {", ".join(names)}' * (len(systems) > 1)}: {how}.")
    return [*lines, f"Audit: {result['audit']['verdict']}"] if "audit" in result else lines


def build_result_tables(result: _Json, *, verbose: bool = False) -> list[DisplayTable]:
    """Return the tables of a result or a comparison, the main one first."""
    systems = _get_systems(result)
    is_comparison = result["format"] == COMPARISON_FORMAT
    tables = list(
        _build_comparison_tables(result) if is_comparison else _build_system_tables(result)
    )
    for number, (name, system) in enumerate(systems.items(), 1):
        details = list(_build_breakdown_tables(system))
        if verbose and any(scores["sse"] is not None for scores in system["labels"].values()):
            details.append(_build_vote_fit_table(system))
        if is_comparison:
            details = [
                replace(t, title=f"{name}: {t.title}", name=f"{t.name}-{number}") for t in details
            ]
        tables += details
    return tables


def format_estimate(scores: _Json, name: str, format_spec: str = ".3f") -> str:
    """Format the metric `name` with its interval."""
    bounds = scores[f"{name}_interval"]
    interval = f" [{bounds[0]:{format_spec}}, {bounds[1]:{format_spec}}]" if bounds else ""
    return _format_number(scores[name], format_spec) + interval


def format_experiment_name(result: _Json) -> str:
    """Return the split's name with all else that defines the experiment, except the system."""
    filters = dict(result.get("filters") or {})
    parts = [result["config"], "online subset" if filters.pop("online_only", None) else ""]
    parts += [f"{name}={value}" for name, value in filters.items()]
    parts.append(f"tested on {result['test']['config']}" if "test" in result else "")
    parts.append("leaving one speaker out" if result["protocol"] == "loso" else "")
    parts.append(f"task {result['task']}" if result["task"] != "types" else "")
    parts.append(f"column {result['column']}" if result.get("column") else "")
    return ", ".join(filter(None, [*parts, result.get("audio")]))


def get_system_name(system: _Json) -> str:
    """Return the name from `--name`, else that of the model or the file."""
    return system.get("name") or system.get("model") or "predictions"


def _get_systems(result: _Json) -> dict[str, _Json]:
    """Return the scores of each system by a unique name."""
    systems = result.get("systems", [result])
    names = [get_system_name(system) for system in systems]
    names = [f"{n} ({i})" if names.count(n) > 1 else n for i, n in enumerate(names, 1)]
    return dict(zip(names, systems, strict=True))


def _format_number(value: float | None, format_spec: str = ".3f") -> str:
    """Format a metric that may be undefined."""
    return "undefined" if value is None else format(value, format_spec)


def _format_with_chance(scores: _Json, name: str) -> str:
    """Format a label's metric with its chance level in brackets."""
    value = scores[name]
    return "undefined" if value is None else f"{value:.3f} ({scores['chance'][name]:.3f})"


def _format_spread(spread: _Json) -> str:
    """Format a mean with its standard deviation in brackets."""
    deviation = "" if spread["std"] is None else f" ({spread['std']:.3f})"
    return _format_number(spread["mean"]) + deviation


def _format_p_value(value: float | None) -> str:
    """Format a p-value, or a dash if there is none."""
    return "<0.001" if value is not None and value < 0.001 else format_cell(value, ".3f")


def _get_overall_titles(scores: _Json) -> dict[str, str]:
    """Return the titles of the metrics over all labels that `scores` has."""
    return {name: title for name, title in _OVERALL_TITLES.items() if name in scores}


def _shorten_labels(labels: Iterable[str]) -> list[str]:
    """Return the labels as column headers."""
    return [_SHORT_LABELS.get(label, label) for label in labels]


def _build_system_tables(result: _Json) -> Iterator[DisplayTable]:
    """Yield the tables of one system, except its breakdowns."""
    rows = [
        [
            label,
            scores["positives"],
            format_estimate(scores, "f1"),
            *map(_format_number, (scores["chance"]["f1"], scores["precision"], scores["recall"])),
            _format_with_chance(scores, "average_precision"),
        ]
        for label, scores in result["labels"].items()
    ]
    rows += [
        [title, "", format_estimate(result, name), _format_number(result[f"{name}_chance"])]
        for name, title in _get_overall_titles(result).items()
    ]
    headers = ["label", "positives", "F1 [95%]", "chance", "precision", "recall", "AP (chance)"]
    yield DisplayTable("Scores by label", headers, rows, name="labels")
    if "confusion" in result:
        rows = [[label, *row.values()] for label, row in result["confusion"].items()]
        headers = ["true \\ predicted", *_shorten_labels(result["labels"])]
        yield DisplayTable("Clips by true and predicted class", headers, rows, name="confusion")
    if "unanimous" in result:
        yield _build_agreement_table(result)
    folds, shows = result["folds"], result["shows"]
    if len(shows) > 1 and folds.keys() != shows.keys() and "show" not in result.get("by", ()):
        yield _build_group_table("show", shows, "shows")
    settings = next(iter(folds.values())).get("settings", {})
    thresholds = result.get("thresholds", {}).get("values") or {}
    if len(folds) > 1:
        yield _build_group_table("fold", folds, "folds")
    elif settings.keys() == result["labels"].keys():
        yield _build_settings_table(settings)
    elif len({*thresholds.values()}) > 1:
        yield _build_settings_table({label: {"threshold": t} for label, t in thresholds.items()})
    means = {"folds": result.get("fold_mean"), "seeds": result.get("seeds")}
    if any(means.values()):
        yield _build_means_table({f"{m['count']} {k}": m for k, m in means.items() if m}, "means")


def _build_agreement_table(result: _Json) -> DisplayTable:
    """Show the raters' agreement, and the system's F1 on the clips on which they all agree."""
    unanimous = result["unanimous"]
    rows = [
        [
            label,
            *(format_cell(result["labels"][label][name], ".3f") for name in ("kappa", "rater_f1")),
            _format_number(result["labels"][label]["chance"]["f1"]),
            scores["clips"],
            format_estimate(scores, "f1"),
            _format_number(scores["f1_chance"]),
        ]
        for label, scores in unanimous["labels"].items()
    ]
    rows.append(["macro F1", "", "", "", "", format_estimate(unanimous, "macro_f1")])
    headers = ["label", "kappa", "rater F1", "chance", "unanimous clips", "F1 on those", "chance"]
    note = "Kappa is Fleiss'. Rater F1 scores one rater against the label that the others give."
    return DisplayTable("Agreement between raters", headers, rows, note=note, name="agreement")


def _build_vote_fit_table(system: _Json) -> DisplayTable:
    """Show how well the probabilities fit the shares of votes."""
    bounds = system.get("bounds")
    rows = [
        [label, *(_format_with_chance(scores, name) for name in _FIT_TITLES)]
        + ([_format_number(bounds[label]["training_error"])] if bounds else [])
        for label, scores in system["labels"].items()
    ]
    headers = ["label", *(f"{title} (chance)" for title in _FIT_TITLES.values())]
    headers += ["training error"] if bounds else []
    return DisplayTable("Fit to votes", headers, rows, name="vote-fit")


def _build_group_table(column: str, groups: _Json, name: str) -> DisplayTable:
    """Show F1 for each show, fold or value of a column."""
    shown, first, note = list(groups), next(iter(groups.values())), ""
    if len(shown) > _MAX_ROWS:
        shown = sorted(shown, key=lambda key: -groups[key]["clips"])[:_MAX_ROWS]
        note = f"These are the largest {_MAX_ROWS} of {len(groups):,}; --json has all."
    others = {"macro_f1_chance": "chance"} | _get_overall_titles(first)
    del others["macro_f1"]
    rows = [
        [
            key,
            f"{groups[key]['clips']:,} ({groups[key]['coverage']['share']:.0%})",
            groups[key]["speakers"],
            format_estimate(groups[key], "macro_f1"),
            *(_format_number(groups[key][metric]) for metric in others),
            *(_format_number(scores["f1"], ".2f") for scores in groups[key]["labels"].values()),
        ]
        for key in shown
    ]
    headers = [column, "clips", "speakers", "macro F1 [95%]", *others.values()]
    headers += _shorten_labels(first["labels"])
    return DisplayTable(f"F1 by {column}", headers, rows, note=note, name=name)


def _build_breakdown_tables(system: _Json) -> Iterator[DisplayTable]:
    """Yield the groups, the gaps and the means over seeds of each `--by` column."""
    for column, breakdown in system.get("by", {}).items():
        groups, count = breakdown["groups"], breakdown["ungrouped"]
        table = _build_group_table(column, groups, f"by-{column}")
        yield replace(table, note=table.note + f"\n{count:,} clips have no {column}." * bool(count))
        if breakdown["gaps"]:
            yield _build_gap_table(column, groups, breakdown["gaps"])
        seeds = {
            f"{k}, {g['seeds']['count']} seeds": g["seeds"]
            for k, g in groups.items()
            if "seeds" in g
        }
        if 0 < len(seeds) <= _MAX_ROWS:
            yield _build_means_table(seeds, f"means-{column}")


def _build_gap_table(column: str, groups: _Json, gaps: Sequence[_Json]) -> DisplayTable:
    """Show the gaps, and name the labels of each that is not the difference of the groups' rows."""
    titles, rows, notes = _get_overall_titles(gaps[0]), [], []
    for gap in gaps:
        row = [f"{gap['second']} - {gap['first']}"]
        for name in titles:
            row += [format_estimate(gap, name, "+.3f"), _format_p_value(gap[f"{name}_p"])]
        rows.append(row + [_format_number(label["f1"], "+.2f") for label in gap["labels"].values()])
        shared = [label for label, scores in gap["labels"].items() if scores["f1"] is not None]
        sides = (groups[gap[side]]["labels"].values() for side in ("first", "second"))
        defined_counts = {sum(scores["f1"] is not None for scores in side) for side in sides}
        if gap["macro_f1"] is not None and defined_counts != {len(shared)}:
            notes.append(
                f"{row[0]} rests on the labels that both groups have: {', '.join(shared)}."
            )
    headers = ["gap", *(cell for title in titles.values() for cell in (f"{title} [95%]", "p"))]
    headers += _shorten_labels(gaps[0]["labels"])
    return DisplayTable(f"Gaps by {column}", headers, rows, 1, "\n".join(notes), f"gaps-{column}")


def _build_means_table(means: _Json, name: str) -> DisplayTable:
    """Show the mean and standard deviation over folds or seeds."""
    first = next(iter(means.values()))
    titles = _get_overall_titles(first)
    rows = [
        [
            key,
            *map(_format_spread, [*(mean[metric] for metric in titles), *mean["labels"].values()]),
        ]
        for key, mean in means.items()
    ]
    headers = ["over", *titles.values(), *_shorten_labels(first["labels"])]
    return DisplayTable("Mean F1 (standard deviation)", headers, rows, name=name)


def _build_settings_table(settings: _Json) -> DisplayTable:
    """Show the settings that were chosen for each label."""

    def format_setting(value: object) -> str:
        if isinstance(value, list):
            return ", ".join(map(str, value)) or "none"
        if isinstance(value, float):
            return "never" if value >= NEVER else f"{value:.3g}"
        return format_cell(value).lower()

    names = dict.fromkeys(name for chosen in settings.values() for name in chosen)
    shown = [name for name in names if name not in ("curve", "regions")]
    rows = [[label, *map(format_setting, map(s.get, shown))] for label, s in settings.items()]
    return DisplayTable("Chosen settings", ["label", *shown], rows, name="settings")


def _build_comparison_tables(result: _Json) -> Iterator[DisplayTable]:
    """Yield each system's F1, and the paired differences."""
    systems = _get_systems(result)
    first = next(iter(systems.values()))
    titles = _get_overall_titles(first)
    labels = {label: scores for s in systems.values() for label, scores in s["labels"].items()}
    rows, notes = [], ["Intervals cover the choice of test speakers."]
    for name, system in systems.items():
        if seeds := system.get("seeds"):
            cells = {label: _format_spread(spread) for label, spread in seeds["labels"].items()}
            overall = [_format_spread(seeds[metric]) for metric in titles]
            notes.append(f"{name}: mean (standard deviation) of {seeds['count']} seeds.")
        else:
            cells = {label: _format_number(s["f1"]) for label, s in system["labels"].items()}
            overall = [format_estimate(system, metric) for metric in titles]
        rows.append([name, *map(cells.get, labels), *overall])
    chance = [s["chance"]["f1"] for s in labels.values()] + [first[f"{m}_chance"] for m in titles]
    rows.append(["chance", *map(_format_number, chance)])
    for title, key in (("one rater", "rater_f1"), ("Fleiss' kappa", "kappa")):
        if any(values := [scores.get(key) for scores in labels.values()]):
            rows.append([title, *(format_cell(value, ".3f") for value in values)])
    headers = ["system", *_shorten_labels(labels), *(f"{t} [95%]" for t in titles.values())]
    title = f"F1 on {format_experiment_name(result)} ({result['clips']:,} clips)"
    yield DisplayTable(title, headers, rows, note="\n".join(notes), name="comparison")

    # Stored comparisons of two systems have only `difference`.
    names, rows = dict(zip(("first", "second"), systems, strict=False)), []
    for difference in result.get("differences") or [result["difference"] | names]:
        pair = f"{difference['second']} - {difference['first']}"
        metrics = [(title, difference, metric) for metric, title in titles.items()]
        metrics += [(label, scores, "f1") for label, scores in difference["labels"].items()]
        for title, scores, metric in metrics:
            p_value = _format_p_value(scores[f"{metric}_p"])
            rows.append([pair, title, format_estimate(scores, metric, "+.3f"), p_value])
            pair = ""
    headers = ["systems", "score", "difference [95%]", "p"]
    yield DisplayTable("Paired differences", headers, rows, 2, name="differences")
