"""F1 of saved detectors on held-out clips of SEP-28k and FluencyBank.

Use `--part validation` to judge a change, and the test clips once, for a finished detector.
"""

import argparse
from pathlib import Path

import pandas as pd

from sep28k.audio import find_audio
from sep28k.baselines import load_detector
from sep28k.baselines.registry import SHIPPED_DETECTOR
from sep28k.evaluation import (
    apply_thresholds,
    build_predictions_table,
    score_predictions,
    write_predictions,
)
from sep28k.features import stream
from sep28k.io import DisplayTable, render_table
from sep28k.release import open_release

HEADERS = [
    *("Trained on", "Scored on", "Clips", "Block", "Interjection", "Prolongation"),
    *("Sound repetition", "Word repetition", "Macro F1"),
]


def predict_clips(detector, clips: pd.DataFrame, audio: list[Path]) -> pd.DataFrame:
    usable = find_audio(audio, clips).require_usable()
    scores = detector.predict(stream(usable, detector.encoder))
    decisions = apply_thresholds(detector.task, scores, detector.thresholds)
    return build_predictions_table(usable["clip_id"], detector.task, scores, decisions)


def score_detector(detector, args):
    """Yield a table row for the detector's own config, and one for FluencyBank."""
    own_config = detector.trained_on["split"]
    for config in (own_config, "fluencybank_split"):
        clips = open_release().splits(config)[args.part]
        if config == own_config:
            clips = clips[clips["in_online_subset"]]
        predictions = predict_clips(detector, clips, args.audio)
        if args.predictions:
            write_predictions(args.predictions / f"{own_config}-on-{config}.csv", predictions)
        result = score_predictions(config, predictions, split=args.part)
        low, high = result["macro_f1_interval"]
        yield [
            *(own_config, config, result["clips"]),
            *(f"{label['f1']:.2f}" for label in result["labels"].values()),
            f"{result['macro_f1']:.3f} [{low:.3f}, {high:.3f}]",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audio", type=Path, action="append", required=True)
    parser.add_argument("--detector", type=Path, action="append", default=[SHIPPED_DETECTOR])
    parser.add_argument("--part", choices=("validation", "test"), default="test")
    parser.add_argument("--predictions", type=Path, help="a directory for each row's predictions")
    args = parser.parse_args()
    rows = [row for path in args.detector for row in score_detector(load_detector(path), args)]
    print(render_table(DisplayTable(f"F1 on the {args.part} clips", HEADERS, rows, 2)))


if __name__ == "__main__":
    main()
