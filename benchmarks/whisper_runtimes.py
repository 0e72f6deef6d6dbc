"""Whisper's encoder on one core: our layers beside the runtimes that could replace them.

pip install onnx onnxruntime openvino; python benchmarks/whisper_runtimes.py --audio CLIPS
"""

import argparse
import copy
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic

from record import record_measurement
from sep28k.encoders import Whisper
from stock_encoders import WhisperMeans, format_centred_cosine, sample_clips


def build_runtimes(model, mel, directory):
    """Return each runtime's function from a clip's log-mel spectrogram to its features."""
    fp32, int8 = directory / "fp32.onnx", directory / "int8.onnx"
    torch.onnx.export(model, (mel,), fp32, input_names=["mel"], dynamo=False)
    quantize_dynamic(fp32, int8, op_types_to_quantize=["MatMul"], per_channel=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1

    def load_onnx_model(path):
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda mel: session.run(None, {"mel": mel.numpy()})[0]

    settings = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    compiled = openvino.compile_model(fp32, "CPU", settings)
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    bf16_model = copy.deepcopy(model).bfloat16()
    return {
        "Transformers, fp32": model,
        "Transformers, bf16": lambda mel: bf16_model(mel.bfloat16()),
        "ONNX Runtime, fp32": load_onnx_model(fp32),
        "ONNX Runtime, int8": load_onnx_model(int8),
        f"OpenVINO, {precision}": lambda mel: compiled(mel.numpy())[0],
    }


def measure_padding_cosines(waves, directory):
    """Compare our Whisper, with and without its padding summary, to one padded to 30 s."""
    model = transformers.WhisperModel.from_pretrained(directory).encoder
    model.layer_norm, extractor = torch.nn.Identity(), transformers.WhisperFeatureExtractor()

    def encode_padded(wave):
        mel = extractor(wave * 0.05 / wave.std(), sampling_rate=16_000, return_tensors="pt")
        states = torch.cat(model(mel.input_features, output_hidden_states=True).hidden_states[1:])
        return torch.nn.functional.layer_norm(states[:, :150], states.shape[2:]).mean(1)

    reference = np.stack([encode_padded(wave) for wave in waves])
    return [
        format_centred_cosine(np.stack([encoder.encode(wave) for wave in waves]), reference)
        for encoder in (Whisper(device="cpu"), Whisper(device="cpu", padding=False))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audio", required=True)
    _, waves = sample_clips(parser.parse_args().audio, 40)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    encoder = Whisper(precision="bf16", device="cpu", padding=False)
    model = WhisperMeans(encoder.weights.get_directory()).eval()
    with tempfile.TemporaryDirectory() as directory:
        others = build_runtimes(model, model.compute_log_mel(waves[:1]), Path(directory))
    systems = {
        name: lambda wave, run=run: np.asarray(run(model.compute_log_mel(wave[None])))[0]
        for name, run in others.items()
    }
    for ours in (encoder, Whisper(precision="int8", device="cpu", padding=False)):
        systems[f"ours, {ours.arithmetic}"] = ours.encode

    vectors, seconds = ({name: [] for name in systems} for _ in range(2))
    for chunk in np.array_split(waves, 5):
        for name, encode in systems.items():
            for wave in chunk:
                start = time.process_time()
                vectors[name].append(encode(wave))
                seconds[name].append(time.process_time() - start)
    reference = np.stack(vectors["Transformers, fp32"])
    rows = [
        [
            name,
            f"{1000 * np.median(seconds[name]):.0f}",
            format_centred_cosine(np.stack(v), reference),
        ]
        for name, v in vectors.items()
    ]
    summarized, bare = measure_padding_cosines(waves[:20], encoder.weights.get_directory())
    record_measurement(
        "whisper-runtimes",
        "Whisper in other runtimes",
        "python benchmarks/whisper_runtimes.py --audio CLIPS",
        "The table shows the median CPU time for an unpadded clip of 3 s on one core, and the "
        "centred cosine similarity to Transformers in fp32. Compared with Whisper on its full "
        f"input of 30 s, our default has a similarity of {summarized}, and an unpadded clip "
        f"{bare}.",
        (["runtime", "ms", "cosine"], rows),
        timed=True,
    )


if __name__ == "__main__":
    main()
