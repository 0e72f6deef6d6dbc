"""Measure how far `build --corrections` with ECAPA's labels lowers the speaker leak.

python benchmarks/corrections.py --ecapa-embeddings FILE --librispeech DIR
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from podcasts import SEEDS, load_pool, simulate_corpus
from record import record_measurement
from sep28k.audit.acoustic import AcousticVoices, embed_noise
from sep28k.encoders import get_encoder
from sep28k.release import build_release, open_release
from sep28k.sources import official_corpus
from sep28k.speakers import label_embeddings, write_speakers


def count_clips(release, config, true_voices):
    """Return the judged and the leaking clips of validation and test, and the parts' sizes."""
    parts = release.splits(config)
    train, *evaluated = (clips["clip_id"].map(true_voices).dropna() for clips in parts.values())
    judged = [len(voices) for voices in evaluated]
    leaking = [voices.isin(train).sum() for voices in evaluated]
    return np.array([*judged, *leaking, *map(len, parts.values())])


def format_rows(name, before, after):
    for suffix, counts in (("", before), (", refined", after)):
        shares = [*(counts[2:4] / counts[:2]), *(counts[4:] / before[4:])]
        yield [name + suffix, *(f"{share:.1%}" for share in shares)]


def measure_real_clips(embeddings_path, directory):
    """Refine the official configs with ECAPA's labels, and judge them by ECAPA's clusters."""
    corpus, official, stored = official_corpus(), open_release(), np.load(embeddings_path)
    clip_ids, embeddings = stored["clip_id"], stored["embedding"].astype(np.float32)
    relabelling = directory / "real.parquet"
    write_speakers(label_embeddings(corpus, clip_ids, embeddings), relabelling)
    refined = build_release(directory / "real", corpus, corrections=relabelling)
    clips = official.read_main_clips().merge(pd.DataFrame({"clip_id": clip_ids}).reset_index())
    noise = embed_noise(get_encoder("ecapa"))
    voices = AcousticVoices.from_embeddings(clips, embeddings[clips["index"]], noise).clips["voice"]
    for config in ("sep28k_x2", "sep28k_x"):
        before = count_clips(official, config, voices)
        yield from format_rows(config, before, count_clips(refined, f"{config}_custom", voices))


def measure_simulated_clips(librispeech, directory):
    """Split by GE2E's labels, refine with ECAPA's, and judge by the true speakers."""
    pools = [load_pool(librispeech, get_encoder(name), held_out=True) for name in ("ge2e", "ecapa")]
    totals = np.zeros((2, 7), int)
    for seed in SEEDS:
        (corpus, ge2e, truth), (_, ecapa, _) = (simulate_corpus(pool, seed) for pool in pools)
        clip_ids, relabelling = corpus.clips["clip_id"], directory / f"{seed}.parquet"
        speakers = label_embeddings(corpus, clip_ids, ge2e, centred=False)
        write_speakers(label_embeddings(corpus, clip_ids, ecapa), relabelling)
        true_voices = pd.Series(truth["true_speaker"].to_numpy(), clip_ids)
        for total, files in zip(totals, ((), relabelling), strict=True):
            release = build_release(directory / "simulated", corpus, speakers, corrections=files)
            total += count_clips(release, "sep28k_x_custom", true_voices)
    return format_rows("Simulated", *totals)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--ecapa-embeddings", type=Path, required=True, help=".npz with clip_id and embedding"
    )
    parser.add_argument("--librispeech", type=Path, required=True)
    args = parser.parse_args()
    logging.getLogger("sep28k").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as directory:
        rows = [*measure_real_clips(args.ecapa_embeddings, Path(directory))]
        rows += measure_simulated_clips(args.librispeech, Path(directory))
    headers = ["Split", "Leak in validation", "Leak in test"]
    headers += ["Train kept", "Validation kept", "Test kept"]
    record_measurement(
        "corrections",
        "Refining a split with a second model's labels",
        "python benchmarks/corrections.py --ecapa-embeddings FILE --librispeech DIR",
        "A split is refined by passing ECAPA's speaker labels to `build --corrections`. The leak "
        "is the share of a part's clips whose voice is in train. On the reference audio, ECAPA "
        "both refines and judges the split, so those figures are optimistic. The limit on the "
        "loss of validation clips was chosen with an earlier run on real clips in view. The "
        "simulated podcasts are split by GE2E's labels, and judged by their true speakers.",
        (headers, rows),
    )


if __name__ == "__main__":
    main()
