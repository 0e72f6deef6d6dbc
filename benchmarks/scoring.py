"""Time `sep28k score`: by speaker on all clips, and against the shipped predictions."""

import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from record import record_measurement
from sep28k.evaluation import build_predictions_table, open_protocol, write_predictions
from sep28k.evaluation.metrics import RESAMPLE_COUNT

TIMED_RESAMPLE_COUNT = 40


def simulate_scores(split, rng):
    return expit(split.votes - 2 + rng.normal(size=split.truth.shape))


def time_command(split, scores, *options):
    with tempfile.TemporaryDirectory() as directory:
        table = build_predictions_table(split.clips["clip_id"], split.task, scores)
        write_predictions(path := Path(directory, "mine.csv"), table.iloc[split.scored_indices])
        command = [sys.executable, "-m", "sep28k", "score", split.name, path, *options]
        start = perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return perf_counter() - start


def time_sklearn_loop(split, scores, rng):
    members = list(split.clips.groupby(split.speaker_codes).indices.values())
    start = perf_counter()
    for drawn in rng.integers(len(members), size=(TIMED_RESAMPLE_COUNT, len(members))):
        rows = np.concatenate([members[speaker] for speaker in drawn])
        precision_recall_fscore_support(split.truth[rows], scores[rows] >= 0.5)
        average_precision_score(split.truth[rows], scores[rows], average=None)
    return (perf_counter() - start) * RESAMPLE_COUNT / TIMED_RESAMPLE_COUNT


def main():
    split, holdout = open_protocol("sep28k_cv5"), open_protocol("sep28k_e")
    rng = np.random.default_rng(0)
    scores = simulate_scores(split, rng)
    command_seconds = time_command(split, scores, "--by", "speaker")
    loop_seconds = time_sklearn_loop(split, scores, rng)
    options = ["--online-only", "--against", "svm", "nn", "best"]
    comparison_seconds = time_command(holdout, simulate_scores(holdout, rng), *options)
    record_measurement(
        "scoring",
        "Scoring",
        "python benchmarks/scoring.py",
        f"The first row scores {len(scores):,} clips, with intervals for every show, fold and "
        "speaker. The loop beside it resamples scikit-learn's metrics for the overall intervals "
        f"only, and its time is extrapolated from {TIMED_RESAMPLE_COUNT} resamples. The commands' "
        "times include starting Python.",
        (
            ["command", "time", "scikit-learn loop", "ratio"],
            [
                [
                    "score sep28k_cv5 --by speaker",
                    f"{command_seconds:.1f} s",
                    f"{loop_seconds:.0f} s",
                    f"{loop_seconds / command_seconds:.0f}x",
                ],
                [f"score sep28k_e {' '.join(options)}", f"{comparison_seconds:.1f} s", None, None],
            ],
        ),
        timed=True,
    )


if __name__ == "__main__":
    main()
