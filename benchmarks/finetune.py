"""A run of examples/finetune.py against the SVM, paired on the same test clips.

python examples/finetune.py openai/whisper-base sep28k_e --audio CLIPS --out RUN --bf16 --epochs 2
python benchmarks/finetune.py RUN --audio CLIPS
"""

import argparse
from pathlib import Path

from record import record_measurement
from sep28k.baselines import run_baseline
from sep28k.evaluation import format_estimate, score_predictions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--audio", required=True)
    args = parser.parse_args()

    svm = run_baseline("sep28k_e", args.audio, "svm").predictions
    test, validation = args.run / "test.csv", args.run / "validation.csv"
    result = score_predictions("sep28k_e", svm, test, tune_on=validation)
    scores = [format_estimate(system, "macro_f1") for system in result["systems"]]
    record_measurement(
        "finetune",
        "Fine-tuning",
        "python benchmarks/finetune.py RUN --audio CLIPS",
        "`RUN` is one run of `examples/finetune.py` with whisper-base, two epochs in bf16, on "
        f"`sep28k_e`. The table gives macro F1 on the sample's {result['clips']:,} test clips.",
        (
            ["SVM on wav2vec 2.0", "Fine-tuned", "Paired difference"],
            [[*scores, format_estimate(result["difference"], "macro_f1", "+.3f")]],
            0,
        ),
    )


if __name__ == "__main__":
    main()
