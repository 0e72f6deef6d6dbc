"""What users would run instead of our encoders. Each builder returns a function of a batch."""

import numpy as np
import torch
import transformers
lazy from hyperpyyaml import load_hyperpyyaml

from sep28k.corpus import SAMPLE_RATE
lazy from sep28k.audio import find_audio, read_audio
lazy from sep28k.sources import official_corpus


def sample_clips(audio, count):
    """Return the paths and the samples of random clips of 3 s."""
    usable = find_audio(audio, official_corpus().clips).usable.drop_duplicates("digest")
    waves = {path: read_audio(path) for path in usable.sample(count, random_state=1)["path"]}
    waves = {path: wave for path, wave in waves.items() if len(wave) == 3 * SAMPLE_RATE}
    return list(waves), np.stack(list(waves.values()))


def build_stock_w2v2(directory, device, dtype=torch.float32):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(directory)
    model = transformers.AutoModel.from_pretrained(directory, dtype=dtype).to(device)

    def encode_batch(waves):
        inputs = extractor(list(waves), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        output = model(inputs.input_values.to(device, dtype), output_hidden_states=True)
        return torch.stack([state.mean(1) for state in output.hidden_states[1:]], dim=1)

    return encode_batch


class WhisperMeans(torch.nn.Module):
    """Transformers' encoder cut to 3 s, from log-mel to the means of its standardised layers."""

    def __init__(self, directory):
        super().__init__()
        self.encoder = transformers.WhisperModel.from_pretrained(directory).encoder.float()
        self.encoder.config.max_source_positions = 150
        positions = self.encoder.embed_positions.weight[:150]
        self.encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions)
        self.encoder.layer_norm = torch.nn.Identity()
        self.extractor = transformers.WhisperFeatureExtractor.from_pretrained(directory)

    def compute_log_mel(self, waves, device="cpu"):
        scaled = list(waves * 0.05 / waves.std(1, keepdims=True))
        options = {"padding": "longest", "return_tensors": "pt", "device": device}
        return self.extractor(scaled, sampling_rate=SAMPLE_RATE, **options).input_features

    def forward(self, mel):
        states = self.encoder(mel, output_hidden_states=True).hidden_states[1:]
        states = torch.stack(states, dim=1).float()
        return torch.nn.functional.layer_norm(states, states.shape[3:]).mean(2)


def build_stock_whisper(directory, device, dtype=torch.float32):
    model = WhisperMeans(directory).to(device, dtype)
    return lambda waves: model(model.compute_log_mel(waves, device).to(device, dtype))


def build_stock_ecapa(directory, device, dtype=torch.float32):
    # These are the three steps of SpeechBrain's `encode_batch`, which needs more files to load.
    recipe = load_hyperpyyaml((directory / "hyperparams.yaml").read_text(encoding="utf-8"))
    steps = ("compute_features", "mean_var_norm", "embedding_model")
    filterbank, normalize, model = (recipe[step].eval().to(device) for step in steps)
    model.load_state_dict(torch.load(directory / "embedding_model.ckpt", device))

    def encode_batch(waves):
        lengths = torch.ones(len(waves), device=device)
        features = normalize(filterbank(torch.from_numpy(waves).to(device)), lengths)
        with torch.autocast(torch.device(device).type, dtype, enabled=dtype != torch.float32):
            return model(features, lengths)

    return encode_batch


STOCK_BUILDERS = {
    "whisper": build_stock_whisper,
    "w2v2": build_stock_w2v2,
    "ecapa": build_stock_ecapa,
}


def format_centred_cosine(features, reference):
    """Average over clips, in the worst layer, after subtracting the mean of the reference."""
    a, b = features.reshape(reference.shape) - reference.mean(0), reference - reference.mean(0)
    return f"{(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))).mean(0).min():.4f}"
