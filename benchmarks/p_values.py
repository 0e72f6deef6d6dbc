"""How often two equally good systems differ at p < 0.05, on each show of `lopo`."""

import numpy as np

from record import record_measurement
from sep28k.evaluation import open_protocol
from sep28k.evaluation.metrics import Resamples, count_effective_speakers, summarize_jackknife

TRIAL_COUNT, BOOTSTRAP_TRIAL_COUNT = 2_000, 500
SPEAKER_DEVIATIONS = (0.0, 0.25, 0.5)
SIGNAL, CLIP_DEVIATION, THRESHOLD = 1.5, 0.7, 1.1


def simulate_systems(truth, speakers, speaker_deviation, rng):
    """Return the decisions of two systems that are drawn from the same distribution."""
    clip_noise = CLIP_DEVIATION * rng.standard_normal((3, *truth.shape), np.float32)
    bias = rng.normal(0, speaker_deviation, (2, len(truth), speakers.max() + 1))[..., speakers]
    skill = rng.normal(0, speaker_deviation, (2, 1, speakers.max() + 1))[..., speakers]
    return (SIGNAL + skill) * truth + bias + clip_noise[0] + clip_noise[1:] > THRESHOLD


def compute_f1_differences(systems, truth, resamples):
    """Return the difference in F1 for each label and resample."""
    first, second = (
        np.array([resamples.score_decisions(*pair)["f1"] for pair in zip(s, truth, strict=True)])
        for s in systems
    )
    return second - first


def measure_jackknife(truth, speakers, speaker_deviation, rng):
    """Return the share of trials with p < 0.05 for macro F1, and for the worst label."""
    jackknife, count = Resamples.make_jackknife(speakers), count_effective_speakers(speakers)
    p_values = []
    for _ in range(TRIAL_COUNT):
        systems = simulate_systems(truth, speakers, speaker_deviation, rng)
        labels = compute_f1_differences(systems, truth, jackknife)
        tests = (summarize_jackknife("f1", values, count) for values in [labels.mean(0), *labels])
        p_values.append([test["f1_p"] for test in tests])
    macro_rate, *label_rates = (np.array(p_values, float) < 0.05).mean(0)
    return macro_rate, max(label_rates)


def measure_bootstrap(truth, speakers, rng):
    """Return the share of trials in which the percentile interval of macro F1 excludes 0."""
    bootstrap, rejections = Resamples.draw_bootstrap(speakers), 0
    for _ in range(BOOTSTRAP_TRIAL_COUNT):
        systems = simulate_systems(truth, speakers, SPEAKER_DEVIATIONS[-1], rng)
        differences = compute_f1_differences(systems, truth, bootstrap).mean(0)[1:]
        low, high = np.nanquantile(differences, [0.025, 0.975])
        rejections += not low <= 0 <= high
    return rejections / BOOTSTRAP_TRIAL_COUNT


def main():
    split, rng, rows = open_protocol("lopo"), np.random.default_rng(0), []
    for fold in split.folds:
        truth = np.ascontiguousarray(split.truth[fold.test].T)
        speakers = np.unique(split.speaker_codes[fold.test], return_inverse=True)[1]
        rates = np.array([measure_jackknife(truth, speakers, d, rng) for d in SPEAKER_DEVIATIONS])
        shares = [*rates[:, 0], rates[:, 1].max(), measure_bootstrap(truth, speakers, rng)]
        counts = [int(speakers.max()) + 1, f"{count_effective_speakers(speakers):.1f}"]
        rows.append([fold.name, *counts, *(f"{share:.1%}" for share in shares)])
    effects = [f"speaker effect {deviation:g}" for deviation in SPEAKER_DEVIATIONS]
    headers = ["show", "speakers", "effective speakers", *effects, "worst label", "bootstrap"]
    record_measurement(
        "p-values",
        "False positives of the significance test",
        "python benchmarks/p_values.py",
        "The table shows how often two equally good systems differ in macro F1 at p < 0.05. Each "
        f"figure rests on {TRIAL_COUNT:,} simulated pairs of systems on a show's real test clips, "
        f"labels and speakers. A system predicts a label if {SIGNAL} times the truth, plus noise, "
        f"exceeds {THRESHOLD}. The noise has a term for each clip that both systems share, and one "
        f"that they do not, each with a standard deviation of {CLIP_DEVIATION}. Each system also "
        "has a random bias and a random skill for each speaker, whose standard deviation is the "
        "speaker effect. The worst label is the highest rate for one label's F1 at any speaker "
        "effect. The last column is the rate of a percentile bootstrap, which `score` does not use "
        f"for differences, in {BOOTSTRAP_TRIAL_COUNT} trials at the largest speaker effect.",
        (headers, rows),
    )


if __name__ == "__main__":
    main()
