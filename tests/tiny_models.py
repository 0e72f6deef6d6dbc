"""Small random models in the formats of the real ones, so tests need no download."""

import pytest

ECAPA_RECIPE = """
compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: 24
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: False
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    input_size: 24
    channels: [64, 64, 64, 64, 96]
    attention_channels: 16
    lin_neurons: 20
"""


def _perturb_parameters(model):
    """New norms are identities and new biases are zero, which would hide errors."""
    torch = pytest.importorskip("torch")
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.ndim == 1 and tensor.is_floating_point():
            tensor += 0.2 * torch.randn_like(tensor)
    return model.eval().requires_grad_(False)


def write_w2v2(directory, kind="wav2vec2", seed=0, **settings):
    """Save a model and return it."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(seed)
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "intermediate_size": 48,
        "conv_dim": [16] * 7,
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 2,
        "initializer_range": 0.2,
    }
    config = transformers.AutoConfig.for_model(kind, **sizes | settings)
    model = _perturb_parameters(transformers.AutoModel.from_config(config))
    model.save_pretrained(directory)
    return model


def write_whisper(directory, seed=0, **settings):
    """Save a model, with its decoder as on the Hub, and return its encoder."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(seed)
    sizes = {
        "d_model": 32,
        "encoder_layers": 3,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 48,
        "decoder_layers": 1,
        "decoder_attention_heads": 2,
        "decoder_ffn_dim": 8,
        "vocab_size": 4,
        "init_std": 0.2,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
        "decoder_start_token_id": 1,
    }
    config = transformers.WhisperConfig(**sizes | settings)
    model = _perturb_parameters(transformers.WhisperForConditionalGeneration(config))
    model.save_pretrained(directory)
    return model.model.encoder


def write_ecapa(directory):
    """Save a model and return SpeechBrain's function from one clip to its vector."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("speechbrain")
    from hyperpyyaml import load_hyperpyyaml

    torch.manual_seed(0)
    recipe = load_hyperpyyaml(ECAPA_RECIPE)
    model = _perturb_parameters(recipe["embedding_model"])
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "hyperparams.yaml").write_text(ECAPA_RECIPE)
    torch.save(model.state_dict(), directory / "embedding_model.ckpt")

    def reference(wave):
        features = recipe["compute_features"](torch.from_numpy(wave)[None])
        return model(recipe["mean_var_norm"](features, torch.ones(1)))[0, 0].numpy()

    return reference
