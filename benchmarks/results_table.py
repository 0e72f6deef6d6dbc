"""The one table of reference results, from the shipped predictions, and the published results."""

from pathlib import Path

from record import record_measurement
from sep28k.baselines import build_summary_tables
from sep28k.baselines.experiments.directory import TABLE_FILES, read_results
from sep28k.baselines.experiments.tables import PROTOCOL_NAMES
from sep28k.corpus import DYSFLUENCIES
from sep28k.evaluation import (
    format_estimate,
    open_protocol,
    read_reference_predictions,
    score_split,
)
from sep28k.io import DisplayTable, render_table

METADATA = Path(__file__).parents[1] / "metadata"
LABEL_HEADERS = ["block", "interjection", "prolongation", "sound", "word"]
MODEL_ORDER = ("svm", "nn", "linear", "slp", "best")

METHOD = (
    "The table gives F1 for each type of dysfluency, computed from the shipped predictions. The "
    "systems were trained on the reference audio, and are scored on the test clips in the online "
    "subset, which every lab can download; FluencyBank is scored on its test interviews. A label "
    "holds from two of three votes, and thresholds were tuned without the test clips. Brackets "
    "hold 95% intervals over speakers, and ± is the standard deviation over seeds. Folds and shows "
    "are pooled. The size is the frozen encoder's parameters plus the numbers that the classifier "
    "stores. An asterisk marks a split whose parts share audio or model-labelled "
    "speakers. A dagger marks one whose speaker leak could not be checked. "
    "Another copy of the audio can move F1 by 0.01."
)
NO_RESULTS = "No predictions on the reference audio are shipped yet."
QUOTED_METHOD = (
    "These figures are quoted, and were measured on other clips than ours, so they cannot be "
    "compared with ours clip by clip. We have them from a third party's notes "
    "(Pradyuman-aviator/stutterClear on GitHub), and did not check them against the papers. They "
    "are reported for whole test splits. Only Sušac et al. are known to use two of three votes, "
    "and they do not tune thresholds."
)
_SEP28K, _FLUENCYBANK = "SEP-28k-E, whole test split", "FluencyBank, whole test split"
QUOTED_HEADERS = ["system (arXiv)", "tested on", *LABEL_HEADERS]
QUOTED_ROWS = [
    [system, protocol, *scores.split()]
    for system, protocol, scores in [
        ("Bayerl et al. 2023 (2305.19255)", _SEP28K, ".32 .77 .53 .53 .64"),
        ("Wagner et al. 2024 (2406.11025), with Llama-2-7B", _SEP28K, ".57 .74 .56 .54 .64"),
        ("Haas and Bayerl 2026 (2603.26939)", _SEP28K, ".33 .77 .51 .53 .71"),
        ("Sušac et al. 2026 (2606.20338), Whisper-medium", _SEP28K, ".35 .82 .49 .53 .78"),
        ("Bayerl et al. 2023 (2305.19255)", _FLUENCYBANK, ".36 .79 .62 .64 .52"),
        ("Wagner et al. 2024 (2406.11025), with Llama-2-7B", _FLUENCYBANK, ".57 .81 .55 .66 .43"),
        ("Haas and Bayerl 2026 (2603.26939)", _FLUENCYBANK, ".32 .84 .61 .66 .59"),
    ]
]


def build_row(predictions, release=None):
    """Score one file of shipped predictions on its online clips, and return the table's row."""
    attributes = predictions.attrs
    split = open_protocol(attributes["config"], test=attributes["test"], release=release)
    is_online = split.clips["in_online_subset"].isin([True]).to_numpy()
    if is_online[split.scored_indices].any():
        predictions = predictions[predictions["clip_id"].isin(split.clips["clip_id"][is_online])]
    seeds = [table.reset_index(drop=True) for _, table in predictions.groupby("seed")]
    result = score_split(split, *seeds)
    if means := result.get("seeds"):
        f1 = [means["labels"][label]["mean"] for label in DYSFLUENCIES]
        macro = f"{means['macro_f1']['mean']:.3f} ± {means['macro_f1']['std']:.3f}"
    else:
        f1 = [result["labels"][label]["f1"] for label in DYSFLUENCIES]
        macro = format_estimate(result, "macro_f1")
    mark = "*" if result["audit"]["leaks"] else "" if result["audit"]["passed"] else "†"
    sizes = (attributes[f"{part}_parameters"] / 1e6 for part in ("encoder", "classifier"))
    return [
        " to ".join(filter(None, [attributes["config"], attributes["test"]])) + mark,
        f"{attributes['model']} ({attributes['encoder']})",
        "{:.1f}M + {:.2f}M".format(*sizes),
        result["clips"],
        *(f"{score:.2f}".removeprefix("0") for score in f1),
        macro,
    ]


def build_reference_table(metadata=METADATA, release=None):
    """Return the table of all shipped predictions, in the paper's order."""

    def get_row_key(predictions):
        config, test, model = map(predictions.attrs.get, ("config", "test", "model"))
        rank = [*PROTOCOL_NAMES, config].index(config)
        return bool(test), rank, config, MODEL_ORDER.index(model)

    tables = map(read_reference_predictions, sorted(metadata.glob("predictions/*.parquet")))
    rows = [build_row(table, release) for table in sorted(tables, key=get_row_key)]
    headers = ["split", "system", "size", "clips", *LABEL_HEADERS, "macro F1"]
    return DisplayTable("", headers, rows, 3, METHOD)


def write_tables(is_recorded):
    """Record the tables for the docs and, if `is_recorded`, write those in metadata/results."""
    table = build_reference_table()
    quoted = DisplayTable(
        "Published results (quoted)", QUOTED_HEADERS, QUOTED_ROWS, 2, QUOTED_METHOD
    )
    command = "python benchmarks/reference_results.py table"
    if table.rows:
        record_measurement(
            "results", "Reference results", command, METHOD, (table.headers, table.rows, 3)
        )
    record_measurement(
        "published", quoted.title, command, QUOTED_METHOD, (quoted.headers, quoted.rows, 2)
    )
    if not is_recorded:
        return
    directory, ours = METADATA / "results", render_table(table, "markdown")
    card = f"{ours if table.rows else NO_RESULTS}\n\n{render_table(quoted, 'markdown')}\n"
    (directory / "card.md").write_text(card, encoding="utf-8")
    summaries = build_summary_tables(read_results(directory))
    for name, table_format in TABLE_FILES.items():
        text = "\n\n".join(render_table(summary, table_format) for summary in summaries)
        (directory / name).write_text(text + "\n", encoding="utf-8")
