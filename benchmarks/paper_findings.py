"""Test the stated findings of Bayerl et al. (2022) on the shipped results of the SVM and the NN.

python benchmarks/paper_findings.py [--encoder w2v2]
"""

import argparse

import numpy as np

from record import record_measurement
from results_table import METADATA
from sep28k.baselines.experiments.directory import read_results
from sep28k.baselines.experiments.tables import PAPER_PROTOCOL_NAMES
from sep28k.corpus import DYSFLUENCIES

MODELS = ("svm", "nn")
#: Shows with fewer positive clips are left out where the best and the worst are compared.
MIN_POSITIVES = 20


def get_f1(results, config, model):
    """Return each label's F1 as the paper gives it: a mean over shows or seeds, if it has them."""
    result = results[config, model]
    if means := result["fold_mean"] if config == "lopo" else result.get("seeds"):
        return np.array([spread["mean"] for spread in means["labels"].values()])
    return np.array([scores["f1"] for scores in result["labels"].values()])


def compare_models(results):
    """Count the labels and protocols for which the SVM beats the NN."""
    configs = list(PAPER_PROTOCOL_NAMES)
    svm, nn = (np.array([get_f1(results, c, model) for c in configs]) for model in MODELS)
    return f"It does for {(svm > nn).sum()} of {svm.size} labels, on {len(configs)} protocols"


def compare_folds_with_shows(results):
    """Return the SVM's gain from 5 speaker-agnostic folds over LOPO."""
    gains = get_f1(results, "sep28k_cv5", "svm") - get_f1(results, "lopo", "svm")
    return "The differences are " + ", ".join(f"{gain:+.2f}" for gain in gains)


def count_sep12k_minima(results):
    """Count the labels and models for which SEP-12k has the lowest F1 of all protocols."""
    configs = list(PAPER_PROTOCOL_NAMES)
    f1 = np.array([[get_f1(results, config, model) for model in MODELS] for config in configs])
    is_lowest = f1.argmin(0) == configs.index("sep12k")
    return f"It does for {is_lowest.sum()} of {is_lowest.size} labels and models"


def compare_shows(results):
    """Return by what percentage the SVM's best show beats its worst, for each label."""
    gaps = []
    for label in DYSFLUENCIES:
        shows = [show["labels"][label] for show in results["lopo", "svm"]["shows"].values()]
        f1 = [scores["f1"] for scores in shows if scores["positives"] >= MIN_POSITIVES]
        gaps.append(f"{100 * (max(f1) / min(f1) - 1):.0f}" if min(f1, default=0) else "-")
    return f"It does by {', '.join(gaps)}%"


FINDINGS = {
    "The SVM nearly always beats the NN": compare_models,
    "Agnostic folds score a little above LOPO, except for prolongation": compare_folds_with_shows,
    "SEP-12k mostly scores lowest": count_sep12k_minima,
    "The best show beats the worst by 37, 52, 20, 268, 61%": compare_shows,
}


def evaluate_findings(results, encoder):
    """Return a row for each finding. A missing result on the reference audio is a `KeyError`."""
    selected = {
        (result["config"], result["model"]): result
        for result in results
        if (result.get("encoder"), result["audio"]) == (encoder, "reference audio")
        and "test" not in result
    }
    return [[finding, evaluate(selected)] for finding, evaluate in FINDINGS.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="w2v2")
    encoder = parser.parse_args().encoder
    results = read_results(METADATA / "results")
    record_measurement(
        "baselines",
        "The paper's findings",
        "python benchmarks/paper_findings.py" + f" --encoder {encoder}" * (encoder != "w2v2"),
        "We have the prose of Bayerl et al. (2022), but not their tables or hyperparameters. Each "
        f"stated finding is tested on our SVM and NN on `{encoder}` features. Lists are the SVM's, "
        "for block, interjection, prolongation, sound repetition and word repetition. Shows are "
        f"compared where they have at least {MIN_POSITIVES} positive clips. "
        "[The full table](../metadata/results/table.md) has every result.",
        (["the paper finds", "our result"], evaluate_findings(results, encoder), 2),
    )


if __name__ == "__main__":
    main()
