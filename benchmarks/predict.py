"""The speed from audio to the shipped detector's scores, beside stock Transformers' wav2vec 2.0.

Each row runs in its own process, since torch chooses its kernels at import. With `--minutes 60`,
`sep28k predict` is also timed on an hour of mp3, with and without overlapping windows.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import resample_poly
lazy import torch
lazy from transformers import Wav2Vec2Model

from record import record_measurement
from sep28k.audio import read_audio, scan_directories
from sep28k.corpus import SAMPLE_RATE
from sep28k.io import settings
lazy from sep28k.baselines.best import detect, load_detector
lazy from sep28k.encoders import W2v2, cpu_supports

AVX2_ONLY = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
METHOD = (
    "The first table gives clips a second, from 16 kHz WAV files to the shipped detector's scores "
    "and events. Stock Transformers runs only wav2vec2-base, in fp32 at its best batch size, and "
    "decodes nothing. Any second table times the whole `sep28k predict` command with AVX2 only, "
    "from a stereo mp3 to a TextGrid."
)


def measure_throughput(waves):
    """Return our arithmetic, and the clips a second of stock wav2vec 2.0 and of our detector."""
    detector = load_detector()
    with tempfile.TemporaryDirectory() as directory:
        for index, wave in enumerate(waves):
            soundfile.write(Path(directory, f"{index}.wav"), wave, SAMPLE_RATE)
        detect(detector, Path(directory, "0.wav"))
        our_seconds = min(timeit.repeat(lambda: detect(detector, directory), number=1, repeat=2))

    torch.set_num_threads(settings.get_cpu_count())
    model = Wav2Vec2Model.from_pretrained(W2v2().weights.get_directory())
    inputs = torch.tensor(waves[:16])
    with torch.inference_mode():
        model(inputs[:1])
        stock_seconds = min(
            timeit.timeit(lambda size=size: [model(x) for x in inputs.split(size)], number=1)
            for size in (1, 2, 4, 8)
        )
    return detector.encoder.source.arithmetic, len(inputs) / stock_seconds, len(waves) / our_seconds


def write_mp3(path, waves, minutes):
    """Write one minute of `waves`, `minutes` times, in stereo at 44.1 kHz."""
    samples = resample_poly(np.resize(waves, 60 * SAMPLE_RATE), 441, 160).clip(-1, 1)
    with soundfile.SoundFile(path, "w", 44_100, channels=2) as file:
        for _ in range(minutes):
            file.write(np.column_stack([samples, samples]))


def time_command(waves, minutes):
    """Return a table row for each hop. No larger child process may have run before."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        write_mp3(path := Path(directory, "recording.mp3"), waves, minutes)
        for hop in ("3", "1.5"):
            output = Path(directory, f"{hop}.TextGrid")
            command = [sys.executable, "-m", "sep28k", "predict", path, "--out", output]
            start = timeit.default_timer()
            subprocess.run([*command, "--hop", hop], env=os.environ | AVX2_ONLY, check=True)
            seconds = timeit.default_timer() - start
            memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
            rows.append([f"{minutes} minutes, hop {hop} s", f"{seconds:.0f} s", f"{memory:.1f} GB"])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audio", type=Path, required=True)
    parser.add_argument("--clips", type=int, default=240)
    parser.add_argument("--minutes", type=int, help="the length of a recording to time")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    files = np.random.default_rng(0).permutation(sorted(scan_directories([args.audio]).audio_files))
    waves = [read_audio(file) for file in files[: args.clips]]
    waves = np.stack([wave for wave in waves if len(wave) == 3 * SAMPLE_RATE])
    if args.child:
        print(json.dumps(measure_throughput(waves)))
        return

    command, tables, rows = "python benchmarks/predict.py --audio CLIPS", [], []
    if args.minutes:
        command += f" --minutes {args.minutes}"
        tables.append((["Recording", "Time", "Memory"], time_command(waves, args.minutes)))
    kernels = {"AVX2": AVX2_ONLY} | ({"AVX-512": {}} if cpu_supports("avx512") else {})
    for name, variables in kernels.items():
        child = [sys.executable, *sys.argv, "--child"]
        output = subprocess.check_output(child, env=os.environ | variables)
        arithmetic, stock, ours = json.loads(output)
        rows.append(
            [f"{name} ({arithmetic})", f"{stock:.1f}", f"{ours:.0f}", f"{ours / stock:.1f}x"]
        )
    table = (["Kernels", "Stock", "Ours", "Ratio"], rows)
    record_measurement("predict", "Detector speed", command, METHOD, table, *tables, timed=True)


if __name__ == "__main__":
    main()
