"""Write metadata/alignment/: the network of `audio.pauses`, and the list of clips.

    python benchmarks/fit_pauses.py --data DATA

The network learns to distinguish a clip's edges from its other frames, on the tuning half only.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

from sep28k.audio import official, pauses
from sep28k.sources import official_corpus
from simulated_episodes import EpisodeSimulator

HIDDEN_SIZE, STEP_COUNT, BATCH_SIZE, NEGATIVE_FRAME_COUNT = 32, 3000, 128, 60


def compute_noisy_features(power, rng):
    """Return the features with stationary noise added, 70 to 10 dB below each clip's mean."""
    floor = power.mean(axis=1, keepdims=True) * 10 ** rng.uniform(-7, -1, (len(power), 1))
    noisy = (power + floor * rng.gamma(20, 1 / 20, power.shape)).astype(np.float32)
    return torch.tensor(
        np.moveaxis(pauses.compute_features(pauses.pad_circularly(noisy)), 0, -1).copy()
    )


def fit_network(power, rng):
    features = torch.cat([compute_noisy_features(power, rng) for _ in range(6)])
    torch.manual_seed(0)
    layers = torch.nn.Linear(features.shape[-1], HIDDEN_SIZE), torch.nn.Linear(HIDDEN_SIZE, 2)
    network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1])
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=STEP_COUNT)
    for _ in range(STEP_COUNT):
        frames = np.r_[
            pauses.EDGE_FRAMES, rng.integers(pauses.CLIP_FRAMES, size=NEGATIVE_FRAME_COUNT)
        ]
        scores = network(features[rng.integers(len(features), size=(BATCH_SIZE, 1)), frames])
        # No label says which of the two edges a clip has, and a few have neither.
        edge_score = torch.logaddexp(scores[:, 0, 0], scores[:, 1, 1])
        background_score = scores[:, 2:].flatten().logsumexp(0) - np.log(
            BATCH_SIZE * NEGATIVE_FRAME_COUNT
        )
        loss = (
            0.01 * background_score**2
            - torch.log(0.02 + (edge_score - background_score).exp()).mean()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    joined = (torch.column_stack([layer.weight, layer.bias]).double() for layer in layers)
    return [weights.round(decimals=4).tolist() for weights in joined]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    torch.set_num_threads(1)
    episodes = EpisodeSimulator(parser.parse_args().data, held_out=False).episodes
    # FluencyBank's few interviews are the noisy ones, so they count twice.
    power = [
        clip
        for (show, _), (_, clips) in episodes.items()
        for clip in [*clips.values()] * (1 + (show == "FluencyBank"))
    ]
    layers = fit_network(np.array(power), np.random.default_rng(0))
    pauses.NETWORK_PATH.parent.mkdir(exist_ok=True)
    pauses.NETWORK_PATH.write_text(
        json.dumps({"format": 1, "layers": layers}) + "\n", encoding="utf-8"
    )
    listing = official.build_listing(official_corpus().clips)
    listing.to_parquet(official.LISTING_PATH, compression="zstd", index=False)


if __name__ == "__main__":
    main()
