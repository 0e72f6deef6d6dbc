"""Summarise many results in tables, with a row for each protocol and system."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from sep28k.corpus import DYSFLUENCIES, MAJORITY_VOTES, TASKS
from sep28k.io import DisplayTable

type _Result = Mapping[str, Any]

#: The protocols of Bayerl et al. (2022) in their order, with their names in a table.
PAPER_PROTOCOL_NAMES = {
    "sep28k_e": "SEP-28k-E",
    "sep28k_t": "SEP-28k-T",
    "sep28k_d": "SEP-28k-D",
    "sep12k": "SEP-12k",
    "lopo": "LOPO",
    "sep28k_cv5": "5-fold",
    "sep28k_cv10": "10-fold",
}
#: The protocols that `benchmark` runs by default.
PROTOCOL_NAMES = PAPER_PROTOCOL_NAMES | {"sep28k_x2": "SEP-28k-X2"}
_CONFIG_NAMES = PROTOCOL_NAMES | {"sep28k_x": "SEP-28k-X"}
_MODEL_NAMES = {"svm": "SVM", "nn": "NN", "linear": "Linear", "slp": "SLP", "best": "Best"}
_ABBREVIATIONS = dict(zip(DYSFLUENCIES, ("Bl", "In", "Pro", "Snd", "Wd"), strict=True))
_TITLES = {
    "types": "F1 for each type of dysfluency, and its macro average",
    "binary": "Fluent against dysfluent clips",
    "single": "One class for each clip",
}
_AUDIT_NOTES = {
    "*": "An asterisk marks a split whose parts share audio or, by its labels, speakers.",
    "†": "A dagger marks a split whose speaker leak could not be checked.",
}


def is_by_show(fold_names: Iterable[str], shows: Iterable[str]) -> bool:
    """Return True if each fold leaves out one show."""
    return len(names := set(fold_names)) > 1 and names <= set(shows)


def build_summary_tables(results: Sequence[_Result]) -> list[DisplayTable]:
    """Return a table for each task, with a row for each result and the paper's protocols first."""

    def get_table_key(result: _Result) -> tuple[Any, ...]:
        task = result["task"]
        return _get_rank(task, TASKS), task, result["min_votes"], tuple(result["labels"])

    groups = groupby(sorted(results, key=get_table_key), get_table_key)
    return [
        _build_table(sorted(group, key=_get_row_key), number)
        for number, (_, group) in enumerate(groups, 1)
    ]


def _get_rank(name: str, known: Iterable[str]) -> int:
    """Return the index of `name` in `known`, or the length if it is not there."""
    return [*known, name].index(name)


def _get_row_key(result: _Result) -> tuple[Any, ...]:
    """Return the key that sorts rows by protocol and then by system."""
    return (
        _get_rank(result["config"].removesuffix("_custom"), _CONFIG_NAMES),
        _format_protocol(result),
        _get_rank(result.get("model", ""), _MODEL_NAMES),
        _format_system(result),
    )


def _build_table(results: Sequence[_Result], number: int) -> DisplayTable:
    """Return the table of results that share a task and its classes."""
    task = results[0]["task"]
    if task == "types":
        labels, overall = list(results[0]["labels"]), {"macro_f1": "Macro"}
    else:
        labels, overall = [], {"accuracy": "Accuracy", "uar": "UAR", "macro_f1": "F1"}
    systems, system_notes = _name_systems(results)
    rows, previous = [], None
    for result, system in zip(results, systems, strict=True):
        protocol, means = _format_protocol(result), _get_means(result)[1]
        if means:
            spreads = [means["labels"][label] for label in labels] + [means[key] for key in overall]
            cells = [_format_score(spread["mean"], spread["std"]) for spread in spreads]
        else:
            scores = [result["labels"][label]["f1"] for label in labels]
            cells = list(map(_format_score, [*scores, *map(result.get, overall)]))
        first_cell = "" if protocol == previous else protocol
        rows.append([first_cell, system, _format_coverage(result), *cells])
        previous = protocol
    headers = [_ABBREVIATIONS.get(label, label.replace("_", " ").capitalize()) for label in labels]
    return DisplayTable(
        _TITLES.get(task, f"Fluent clips against those with {task.replace('_', ' ')}"),
        ["Protocol", "System", "Coverage", *headers, *overall.values()],
        rows,
        key_column_count=2,
        note=" ".join([*_list_notes(results, labels), *system_notes]),
        name=f"summary-{number}",
    )


def _format_score(value: float | None, deviation: float | None = None) -> str:
    """Return a score without its leading zero, and its deviation if there is one."""
    numbers = (f"{each:.2f}".removeprefix("0") for each in (value, deviation) if each is not None)
    return " ± ".join(numbers) or "-"


def _format_coverage(result: _Result) -> str:
    """Return the share of test clips that were scored, never rounded to 0% or 100%."""
    share = result["coverage"]["scored"] / result["coverage"]["total"]
    return ">99%" if 0.99 < share < 1 else "<1%" if share < 0.01 else f"{share:.0%}"


def _get_means(result: _Result) -> tuple[str, _Result | None]:
    """Return what the result is averaged over, and the means, or None if it has one value."""
    if is_by_show(result["folds"], result["shows"]):
        return "shows", result["fold_mean"]
    return "seeds", result.get("seeds")


def _get_audit_mark(result: _Result) -> str:
    """Return the key of `_AUDIT_NOTES` for the split, or "" if it passed the audit."""
    verdict = result.get("audit", {})
    return "*" if verdict.get("leaks") else "" if verdict.get("passed") else "†"


def _format_protocol(result: _Result) -> str:
    """Return the split's name with every option that changes its clips."""
    words = [_CONFIG_NAMES.get(config := str(result["config"]), config)]
    if column := result.get("column"):
        words.append(f"column {column}")
    if test := result.get("test"):
        words.append(f"on {_CONFIG_NAMES.get(test['config'], test['config'])}")
    if list(result["folds"]) == ["validation"]:
        words.append("validation")
    if result["protocol"] == "loso":
        words.append("LOSO")
    for name, value in (result.get("filters") or {}).items():
        words.append(name if value is True else f"{name} {value}")
    if audio := result.get("audio"):
        words.append(audio)
    return ", ".join(words) + _get_audit_mark(result)


def _format_system(result: _Result) -> str:
    """Return the system's name, model, encoder, and the layer and seed that the user chose."""
    model, layer = result.get("model", "predictions"), result.get("model_settings", {}).get("layer")
    seed = result.get("seed")
    details = [result.get("encoder"), layer and f"layer {layer}", seed and f"seed {seed}"]
    suffix = f"({', '.join(filter(None, details))})" if any(details) else None
    words = [result.get("name"), _MODEL_NAMES.get(model, model), suffix]
    return " ".join(dict.fromkeys(filter(None, words)))


def _name_systems(results: Sequence[_Result]) -> tuple[list[str], list[str]]:
    """Return a name for each result that tells it from the others, and notes on those names."""
    variants: dict[str, list[Any]] = {}
    for result in results:
        known = variants.setdefault(_format_system(result), [])
        if result.get("model_settings") not in known:
            known.append(result.get("model_settings"))
    names, notes = [], {}
    for result in results:
        name, settings = _format_system(result), result.get("model_settings")
        if len(variants[name]) > 1:
            name += f" {variants[name].index(settings) + 1}"
            values = (str(value) for value in (settings or {}).values() if value is not None)
            notes[name] = f"{name}: {', '.join(values) or 'no settings'}."
        names.append(name)
    # What remains differs in its audio, release, number of seeds or version of this package.
    counts = Counter(zip(map(_format_protocol, results), names, strict=True))
    for index, result in enumerate(results):
        if counts[_format_protocol(result), names[index]] > 1 and "inputs_sha256" in result:
            names[index] += f" #{result['inputs_sha256'][:6]}"
            notes["#"] = "A code after # begins the hash in the name of the result's file."
    return names, list(notes.values())


def _list_notes(results: Sequence[_Result], labels: Sequence[str]) -> Iterator[str]:
    """Yield the sentences that a reader needs to interpret the table."""
    if abbreviated := [label for label in labels if label in _ABBREVIATIONS]:
        pairs = (f"{_ABBREVIATIONS[label]}: {label.replace('_', ' ')}" for label in abbreviated)
        yield f"{'; '.join(pairs)}."
    if not labels:
        yield "UAR is the unweighted average recall, and F1 the macro average."
    if (votes := results[0]["min_votes"]) != MAJORITY_VOTES:
        yield f"A label holds from {votes} vote{'s' * (votes > 1)}."
    configs = {result["config"] for result in results}
    if "lopo" in configs:
        yield "LOPO leaves one podcast out."
    if not configs.isdisjoint({"sep28k_cv5", "sep28k_cv10"}):
        yield "The 5- and 10-fold protocols ignore speakers."
    if any(result["protocol"] == "loso" for result in results):
        yield "LOSO leaves one speaker out."
    spreads = [f"{means['count']} {unit}" for unit, means in map(_get_means, results) if means]
    if spreads:
        units = " or ".join(dict.fromkeys(spreads))
        yield f"Cells with ± give the mean and standard deviation over {units}."
    yield "Coverage is the share of the protocol's test clips that were scored."
    clip_sets = {(_format_protocol(result), result["clips_sha256"]) for result in results}
    if len(clip_sets) > len({protocol for protocol, _ in clip_sets}):
        yield "Some systems of one protocol were scored on different clips."
    methods = [result["thresholds"]["how"] for result in results if "thresholds" in result]
    if len(methods) == len(results) and all(method.startswith("tuned") for method in methods):
        yield "Thresholds were tuned without the test clips."
    elif methods:
        yield "Not all systems had their thresholds tuned."
    marks = set(map(_get_audit_mark, results))
    yield from (note for mark, note in _AUDIT_NOTES.items() if mark in marks)
