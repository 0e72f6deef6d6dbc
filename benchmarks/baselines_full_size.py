"""Measure the time and peak memory of `sep28k benchmark` on all labels, with generated features.

python benchmarks/baselines_full_size.py [SPLIT...]

The default split is the fold with the most training clips, which sets the peak memory.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from record import record_measurement
from reference_results import measure_command
from sep28k.evaluation import open_protocol

LAYER_COUNT, VECTOR_SIZE, INFORMATIVE_SIZE = 12, 768, 60


def generate_layer(split, strength, rng):
    """Return vectors with a decaying spectrum, speaker offsets and a weak trace of the votes."""
    speakers = split.speaker_codes
    latent = rng.standard_normal((len(speakers), VECTOR_SIZE), np.float32)
    latent += 0.5 * rng.standard_normal((speakers.max() + 1, VECTOR_SIZE), np.float32)[speakers]
    directions = rng.normal(0, INFORMATIVE_SIZE**-0.5, (split.votes.shape[1], INFORMATIVE_SIZE))
    latent[:, :INFORMATIVE_SIZE] += strength * split.votes @ directions
    rotation = np.linalg.qr(rng.normal(size=(VECTOR_SIZE, VECTOR_SIZE)))[0]
    return latent @ (rotation / np.arange(1, VECTOR_SIZE + 1)[:, None] ** 0.5).astype(np.float32)


def write_features(path):
    """Write features of wav2vec 2.0's shape for every clip of SEP-28k."""
    split, rng = open_protocol("sep28k_cv5"), np.random.default_rng(0)
    strengths = 0.9 - 0.08 * np.abs(np.arange(LAYER_COUNT) - 7)
    layers = np.stack([generate_layer(split, strength, rng) for strength in strengths], axis=1)
    np.savez(path, clip_id=split.clips["clip_id"].to_numpy(str), features=layers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", nargs="*", default=["lopo_hvsa"])
    splits = parser.parse_args().splits
    with tempfile.TemporaryDirectory() as directory:
        write_features(features := Path(directory, "generated.npz"))
        costs = measure_command("benchmark", *splits, "--features", features, "--out", directory)
    record_measurement(
        "benchmark_full_size",
        "Time and memory of `benchmark` on the whole corpus",
        f"python benchmarks/baselines_full_size.py {' '.join(splits)}",
        "The SVM and the NN are trained with one seed on the labels of all 28,177 clips. The "
        f"features are generated, with {LAYER_COUNT} layers of {VECTOR_SIZE} numbers a clip.",
        (["minutes", "core-minutes", "peak GB"], [[f"{cost:.1f}" for cost in costs]], 0),
        timed=True,
    )


if __name__ == "__main__":
    main()
