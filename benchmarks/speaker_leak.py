"""Measure how much F1 gains from training on the test speakers, at equal training size.

python benchmarks/speaker_leak.py --audio REFERENCE [--model svm] [--encoder w2v2] [--seed 0]

Each comparison scores the same clips on both sides, with intervals that are paired by speaker.
"""

import argparse

import numpy as np

from record import record_measurement
from sep28k.audio import find_audio
from sep28k.baselines import evaluate, get_model
from sep28k.corpus import Timeline
from sep28k.evaluation import compare_systems, format_estimate, make_grouped_protocol, open_protocol


def subsample_folds(split, trains, tests, sizes, rng):
    """Return `split` with a fold for each of `tests`, which trains on a sample of its `trains`."""
    folds = [
        split.make_fold(fold.name, np.sort(rng.permutation(train)[:size]), test, fold.validation)
        for fold, train, test, size in zip(split.folds, trains, tests, sizes, strict=True)
    ]
    return split.with_folds(folds)


def make_cross_validations(split, rng):
    """Return five speaker-grouped folds, and folds of the same sizes that ignore speakers."""
    grouped = make_grouped_protocol(split.with_parts({"train": split.table}))
    rows, timeline = np.arange(len(split.clips)), Timeline.from_clips(grouped.clips)
    shuffled = rows.copy()
    shuffled[grouped.scored_indices] = rng.permutation(grouped.scored_indices)
    mixed_tests = [np.sort(shuffled[fold.test]) for fold in grouped.folds]
    # Overlapping clips are left out, so that only the voice leaks.
    masks = [np.isin(rows, test) for test in mixed_tests]
    mixed_trains = [rows[~mask & ~timeline.find_overlapping(mask)] for mask in masks]
    trains, tests = zip(*grouped.sklearn_splits, strict=True)
    sizes = [min(map(len, pair)) for pair in zip(trains, mixed_trains, strict=True)]
    return (
        subsample_folds(grouped, trains, tests, sizes, rng),
        subsample_folds(grouped, mixed_trains, mixed_tests, sizes, rng),
    )


def make_holdouts(split, rng):
    """Return the split without its test speakers, and without as many random training clips."""
    (fold,) = split.folds
    exclusive = fold.train[~split.find_related_clips(fold.test)[fold.train]]
    return tuple(
        subsample_folds(split, [train], [fold.test], [len(exclusive)], rng)
        for train in (exclusive, fold.train)
    )


def measure_leaks(split, model, features, seed):
    """Return a row for each comparison. `features` has a row for each clip of `split`."""
    rng, rows = np.random.default_rng(seed), []
    for name, make_splits in [
        ("Five folds that ignore speakers", make_cross_validations),
        (f"`{split.name}` as published", make_holdouts),
    ]:
        splits = make_splits(split, rng)
        without, with_leak = (evaluate(each, model, features, seed) for each in splits)
        systems = {"without": [without.predictions], "with": [with_leak.predictions]}
        gain = compare_systems(splits[0], systems)["difference"]
        counts = [len(splits[0].folds[0].train), without.result["clips"]]
        scores = [f"{run.result['macro_f1']:.3f}" for run in (without, with_leak)]
        rows.append([name, *counts, *scores, format_estimate(gain, "macro_f1", "+.3f")])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audio", required=True)
    parser.add_argument("--model", default="svm")
    parser.add_argument("--encoder", default="w2v2")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    model, split = get_model(args.model, args.encoder), open_protocol("sep28k_e")
    usable = find_audio(args.audio, split.clips).usable
    split = split.select_clips(usable["clip_id"])
    rows = measure_leaks(split, model, model.features(usable), args.seed)
    record_measurement(
        "speaker_leak",
        "The effect of the speaker leak",
        f"python benchmarks/speaker_leak.py --audio REFERENCE --model {args.model} "
        f"--encoder {args.encoder}",
        f"`{args.model}` on `{args.encoder}` features is trained twice on equally many of "
        f"{len(usable):,} clips: without the test speakers, and with them. Both are scored by "
        "macro F1 on the same test clips. The speakers are model-labelled, and the training clips "
        "are drawn once. For folds, the training size is that of the first.",
        (["leak", "training clips", "test clips", "without", "with", "gain"], rows),
    )


if __name__ == "__main__":
    main()
