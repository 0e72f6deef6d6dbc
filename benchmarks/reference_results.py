"""Make the shipped results and predictions from the reference audio, and their one table.

python benchmarks/reference_results.py run --audio CLIPS --out DIR [SPLIT...] [--model ...]
python benchmarks/reference_results.py add MODEL.safetensors PREDICTIONS.csv [--test SPLIT]
python benchmarks/reference_results.py table

`run` calls `sep28k benchmark --cv-seeds 5`, by default for SVM and NN on the paper's protocols and
sep28k_x2, and measures it. It resumes from DIR, so the splits can be run in several calls. `add`
takes a model that is trained already. Each step ends with `table`, which uses whatever predictions
are shipped. Nothing in metadata/ changes unless SEP28K_RECORD is set.
"""

import argparse
import json
import math
import os
import sys
from pathlib import Path
from pkgutil import resolve_name
from time import perf_counter

import pandas as pd
from safetensors import safe_open

from record import record_measurement
from results_table import METADATA, write_tables
from sep28k.baselines import MODELS
from sep28k.baselines.experiments.directory import read_results
from sep28k.baselines.saved import read_saved_model
from sep28k.encoders import get_encoder
from sep28k.evaluation import open_protocol, score_split, write_reference_predictions

MAX_PREDICTION_BYTES = 5_000_000
#: The paper's number of seeds for its 5- and 10-fold protocols.
CV_SEED_COUNT = 5
#: The reference audio has every online clip, but for a few that are unusable.
MIN_ONLINE_COVERAGE = 0.99
#: The tensors of a checkpoint that belong to the encoder have this in their names.
ENCODER_PREFIXES = {"w2v2": "wav2vec2.", "whisper": "model.encoder."}


def measure_command(*arguments):
    """Run `sep28k` with `arguments`, and return its minutes, core-minutes and peak GB."""
    start, command = perf_counter(), [sys.executable, "-m", "sep28k", *map(str, arguments)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    if status:
        sys.exit(f"sep28k {arguments[0]} failed with {os.waitstatus_to_exitcode(status)}.")
    core_seconds = usage.ru_utime + usage.ru_stime
    return (perf_counter() - start) / 60, core_seconds / 60, usage.ru_maxrss * 1024 / 1e9


def count_encoder_parameters(name):
    """Return the size of an encoder's default weights, or 0 if it has no trained weights."""
    if name not in ENCODER_PREFIXES:
        return 0
    with safe_open(get_encoder(name).weights.get_directory() / "model.safetensors", "np") as file:
        keys = [key for key in file.offset_keys() if key.startswith(ENCODER_PREFIXES[name])]
        return sum(math.prod(file.get_slice(key).get_shape()) for key in keys)


def ship_result(split, result, predictions_by_seed, metadata=METADATA):
    """Write a result and its predictions to `metadata`, in place of those of the same system."""
    clips = split.clips.iloc[split.scored_indices]
    online = clips["clip_id"][clips["in_online_subset"].isin([True])]
    if online.isin(predictions_by_seed[0]["clip_id"]).mean() < MIN_ONLINE_COVERAGE:
        sys.exit(f"{split.name}: online test clips have no prediction. Use the reference audio.")
    model, encoder = result["model"], result["encoder"]
    # `--against svm` must mean the paper's SVM, so another encoder is part of the system's name.
    is_default = resolve_name(MODELS[model]).can.encoder in (None, encoder)
    fold_sizes = [fold["parameters"] for fold in result["folds"].values()]
    attributes = {
        "config": split.name,
        "test": result.get("test", {}).get("config"),
        "model": model,
        "encoder": encoder,
        "encoder_parameters": count_encoder_parameters(encoder),
        "classifier_parameters": round(sum(fold_sizes) / len(fold_sizes)),
    }
    directory = metadata / "predictions"
    path = write_reference_predictions(
        directory,
        model if is_default else f"{model}_{encoder}",
        [(split.redraw_folds(seed), table) for seed, table in predictions_by_seed.items()],
        metadata=attributes,
        overwrite=True,
    )
    if (size := sum(file.stat().st_size for file in directory.iterdir())) > MAX_PREDICTION_BYTES:
        path.unlink()
        sys.exit(f"With {path.name}, the predictions would take {size:,} bytes, over the limit.")
    test = attributes["test"] and f"on_{attributes['test']}"
    name = "-".join(filter(None, [split.name, test, model, encoder]))
    text = json.dumps(result | {"audio": "reference audio"}, separators=(",", ":"))
    (metadata / "results" / f"{name}.json").write_text(text + "\n")


def ship_benchmark(directory, metadata=METADATA, release=None):
    """Ship each result in a benchmark's directory. Of a system's results, the newest is kept."""
    paths = sorted(directory.glob("[!.]*.json"), key=lambda path: path.stat().st_mtime)
    for path in paths:
        result = json.loads(path.read_bytes())
        options = (result["seed"], result["filters"], result["task"], result["protocol"] == "loso")
        if options != (0, {}, "types", False) or "test" in result:
            sys.exit(f"{path}: only results with the default options are shipped.")
        predictions = {
            seed: pd.read_csv(directory / "predictions" / f"{path.stem}-seed{seed}.csv")
            for seed in range(result.get("seeds", {"count": 1})["count"])
        }
        ship_result(open_protocol(result["config"], release=release), result, predictions, metadata)


def ship_saved_model(model_path, predictions_path, test=None, metadata=METADATA, release=None):
    """Score and ship the predictions of a model that `baseline --save` wrote."""
    saved = read_saved_model(model_path)
    trained_on = saved.metadata["trained_on"]
    split = open_protocol(trained_on["split"], test=test, release=release)
    (fold,) = split.folds
    for key, rows in (("clips", fold.train), ("validation", fold.validation)):
        if not set(trained_on[key]) <= set(split.clips["clip_id"].iloc[rows]):
            sys.exit(f"{model_path}: it was trained or tuned on clips outside {split.name}'s.")
    predictions = pd.read_csv(predictions_path).filter(regex="^clip_id$|_pred$|_score$")
    result = score_split(split, predictions)
    thresholds = dict(zip(split.classes, saved.arrays["thresholds"].tolist(), strict=True))
    result |= {"model": saved.model, "encoder": saved.encoder_name}
    result["thresholds"] = {"how": "tuned on the validation clips", "values": thresholds}
    result["folds"][fold.name] |= {
        "training_clips": len(trained_on["clips"]),
        "validation_clips": len(trained_on["validation"]),
        "parameters": sum(array.size for array in saved.arrays.values()),
    }
    ship_result(split, result, {0: predictions}, metadata)


def run_benchmark_timed(args):
    """Run the benchmark, and record the cost of each call that has added to its directory."""
    options = ["--audio", args.audio, "--encoder", args.encoder]
    measure_command("embed", *options)  # Encoding is not part of the measured time.
    earlier = read_results(args.out)
    options += ["--out", args.out, "--cv-seeds", CV_SEED_COUNT, "--model", *args.model]
    costs = measure_command("benchmark", *args.splits, *options)
    log = args.out / "costs.jsonl"
    if added := [result for result in read_results(args.out) if result not in earlier]:
        configs, models = (
            ", ".join(dict.fromkeys(f"`{result[key]}`" for result in added))
            for key in ("config", "model")
        )
        with log.open("a") as file:
            print(json.dumps([configs, f"{models} on `{args.encoder}`", *costs]), file=file)
    rows = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    record_measurement(
        "benchmark_speed",
        "Time and memory of `benchmark`",
        "python benchmarks/reference_results.py run --audio REFERENCE --out DIR",
        "Each row is one call of `sep28k benchmark --cv-seeds 5` on the reference audio, with the "
        "encoder's features already in the cache. The script measures the process.",
        (
            ["splits", "models", "minutes", "core-minutes", "peak GB"],
            [[*row[:2], *(f"{cost:.1f}" for cost in row[2:])] for row in rows],
            2,
        ),
        timed=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(dest="step", required=True)
    run, add, _ = map(steps.add_parser, ("run", "add", "table"))
    run.add_argument("splits", nargs="*")
    run.add_argument("--audio", required=True)
    run.add_argument("--out", required=True, type=Path)
    run.add_argument("--model", nargs="+", default=["svm", "nn"])
    run.add_argument("--encoder", default="w2v2")
    add.add_argument("model")
    add.add_argument("predictions")
    add.add_argument("--test")
    args, is_recorded = parser.parse_args(), bool(os.environ.get("SEP28K_RECORD"))
    if args.step == "run":
        run_benchmark_timed(args)
        if is_recorded:
            ship_benchmark(args.out)
    elif args.step == "add":
        if not is_recorded:
            sys.exit("add changes metadata/, so it needs SEP28K_RECORD=1.")
        ship_saved_model(args.model, args.predictions, args.test)
    write_tables(is_recorded)


if __name__ == "__main__":
    main()
