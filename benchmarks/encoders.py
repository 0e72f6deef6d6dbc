"""Time the encoders from WAV files to the cache, beside stock Transformers and SpeechBrain.

python benchmarks/encoders.py --audio CLIPS [--device cuda]
"""

import argparse
import os
import tempfile
import time
from itertools import batched, product
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch

from record import record_measurement
from sep28k.encoders import Whisper, cpu_supports, get_encoder
from sep28k.features import embed, fill
from sep28k.io import map_in_threads
from stock_encoders import STOCK_BUILDERS, format_centred_cosine

METHOD = (
    "The table shows clips per second from WAV files of 3 s to features, without loading the "
    "model. Ours is `sep28k embed`'s loop, which also computes the detector's frames and writes "
    "the cache. Stock is Transformers or SpeechBrain in {precisions} at a batch size of {sizes}, "
    "whichever is fastest, with files read ahead in threads; its Whisper also gets 3 s instead of "
    "30 s. The last column is the centred cosine similarity to stock fp32 in the worst layer, for "
    "Whisper with `padding=False`."
)
CLIP_COUNTS = {"cpu": {"whisper": 96, "w2v2": 24, "ecapa": 48}, "cuda": {}}
BATCH_SIZES = {"cpu": (1, 8), "cuda": (64, 256)}
GPU_CLIP_COUNT = 8192


def read_batch(paths):
    return np.stack([soundfile.read(path, dtype="float32")[0] for path in paths])


@torch.inference_mode()
def run_stock(encode_batch, paths, batch_size):
    """Return the features, and the clips per second."""
    start = time.perf_counter()
    batches = batched(paths, batch_size, strict=False)
    # On a CPU, `map_in_threads` would take the BLAS threads away from the stock model.
    waves = (map_in_threads if batch_size > 8 else map)(read_batch, batches)
    features = torch.cat([encode_batch(batch).float() for batch in waves]).cpu().numpy()
    return features, len(paths) / (time.perf_counter() - start)


def compare_encoder(name, args, paths):
    """Return one row of the table."""
    encoder = get_encoder(
        name, model=getattr(args, name, None), device=args.device, precision=args.precision
    )
    sizes, stock_rate = BATCH_SIZES[args.device], 0
    stock = {
        dtype: STOCK_BUILDERS[name](encoder.weights.get_directory(), encoder.device, dtype)
        for dtype in get_stock_dtypes(args.device)
    }
    for encode_batch, size in product(stock.values(), sizes):
        run_stock(encode_batch, paths[:size], size)
        stock_rate = max(stock_rate, run_stock(encode_batch, paths, size)[1])
    reference, _ = run_stock(stock[torch.float32], paths[:16], 8)

    clips = pd.DataFrame({"path": paths, "digest": map(str, range(len(paths)))})
    fill(clips[: len(paths) // 8].assign(digest="warm-up " + clips["digest"]), encoder)
    start = time.perf_counter()
    fill(clips, encoder)
    rate = len(paths) / (time.perf_counter() - start)
    if name == "whisper":
        encoder = Whisper(args.whisper, device=args.device, precision=args.precision, padding=False)
    cosine = format_centred_cosine(embed(clips[:16], encoder), reference)
    rates = f"{stock_rate:,.1f}", f"{rate:,.1f}", f"{rate / stock_rate:.2f}x"
    return [f"`{name}`", encoder.arithmetic, *rates, cosine]


def get_stock_dtypes(device):
    return [torch.float32, *([torch.bfloat16] if device == "cuda" or cpu_supports("bf16") else [])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audio", required=True, type=Path, help="16 kHz WAV clips")
    parser.add_argument("--device", choices=BATCH_SIZES, default="cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--encoders", nargs="+", choices=STOCK_BUILDERS, default=[*STOCK_BUILDERS])
    for name in ("whisper", "w2v2"):
        parser.add_argument(f"--{name}", help="a directory, instead of the Hub")
    args = parser.parse_args()
    paths = np.random.default_rng(0).permutation(sorted(map(str, args.audio.rglob("*.wav"))))[:512]
    paths = [path for path in paths.tolist() if soundfile.read(path)[0].shape == (48_000,)]
    with tempfile.TemporaryDirectory() as os.environ["SEP28K_HOME"]:
        counts = {
            name: CLIP_COUNTS[args.device].get(name, GPU_CLIP_COUNT) for name in args.encoders
        }
        rows = [
            compare_encoder(name, args, np.resize(paths, count).tolist())
            for name, count in counts.items()
        ]
    method = METHOD.format(
        precisions="fp32" if len(get_stock_dtypes(args.device)) == 1 else "fp32 or bf16",
        sizes="{} or {}".format(*BATCH_SIZES[args.device]),
    )
    command = "python benchmarks/encoders.py --audio CLIPS"
    table = (["Encoder", "Precision", "Stock", "Ours", "Ratio", "Cosine"], rows, 2)
    if args.device == "cuda":
        method += f" The GPU is an {torch.cuda.get_device_name()}."
        record_measurement(
            "encoders-gpu", "Encoder speed on a GPU", f"{command} --device cuda", method, table
        )
    elif cpu_supports("bf16"):
        record_measurement(
            "encoders-bf16", "Encoder speed with bf16", command, method, table, timed=True
        )
    else:
        record_measurement("encoders", "Encoder speed", command, method, table, timed=True)


if __name__ == "__main__":
    main()
