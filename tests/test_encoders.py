import copy
import os
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given, strategies as st

from sep28k.audio import read_audio
from sep28k.encoders import LayerEncoder, Whisper, get_encoder, hardware
from sep28k.encoders.hardware import limit_to_one_thread
from sep28k.errors import InputError, Sep28kError
from sep28k.features import FrameEncoder
from sep28k.io import map_in_threads
from tiny_models import write_ecapa, write_w2v2, write_whisper

requires_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the models extra")


def make_noise(samples=16_000, seed=0):
    envelope = 1.1 + np.sin(np.arange(samples) / 900)
    return (0.1 * envelope * np.random.default_rng(seed).normal(size=samples)).astype(np.float32)


def compute_cosine(a, b):
    return np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))


def run_stock_w2v2(model, wave):
    import torch

    wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
    with limit_to_one_thread(), torch.inference_mode():
        states = model(torch.from_numpy(wave)[None], output_hidden_states=True).hidden_states
    return torch.cat(states[1:]).mean(1).numpy()


def run_stock_whisper(model, wave, padding="longest"):
    """Transformers' encoder, made to take this length, with each layer's frames standardised."""
    import torch
    from transformers import WhisperFeatureExtractor

    extractor = WhisperFeatureExtractor(model.config.num_mel_bins)
    mel = extractor(wave * 0.05 / wave.std(), sampling_rate=16_000, padding=padding)
    mel, model = torch.tensor(np.array(mel.input_features)), copy.deepcopy(model)
    length = mel.shape[2] // 2
    model.config.max_source_positions = length
    model.embed_positions = torch.nn.Embedding.from_pretrained(
        model.embed_positions.weight[:length]
    )
    model.layer_norm = torch.nn.Identity()
    with limit_to_one_thread(), torch.inference_mode():
        states = torch.cat(model(mel, output_hidden_states=True).hidden_states[1:]).numpy()
    return (states - states.mean(2, keepdims=True)) / states.std(2, keepdims=True)


@pytest.fixture(params=["oneDNN", "plain torch"])
def backend(request, monkeypatch):
    """Plain torch with fused attention is what runs on a GPU."""
    pytest.importorskip("torch")
    if request.param == "plain torch":
        monkeypatch.setattr("sep28k.encoders.layers.has_onednn", lambda: False)
        monkeypatch.setattr("sep28k.encoders.layers.UNFUSED_ATTENTION_DEVICES", ())


@pytest.fixture(scope="module")
def real_waves(real_data):
    return [read_audio(path) for path in sorted(real_data.glob("clips/*/*"))[::400]]


@pytest.fixture(scope="module")
def real_whisper(real_waves):
    transformers = pytest.importorskip("transformers")
    try:
        directory = get_encoder("whisper", device="cpu").weights.get_directory()
    except Sep28kError as error:
        pytest.skip(str(error))
    model = transformers.WhisperModel.from_pretrained(directory).encoder
    return (
        directory,
        model,
        np.stack([run_stock_whisper(model, wave).mean(1) for wave in real_waves]),
    )


@pytest.mark.parametrize("samples", [1_600, 48_000, 100_001])
def test_w2v2_equals_transformers(tmp_path, backend, samples):
    model, wave = write_w2v2(tmp_path), make_noise(samples)
    ours = get_encoder("w2v2", model=tmp_path, device="cpu").encode(wave)
    np.testing.assert_allclose(ours, run_stock_w2v2(model, wave), atol=2e-4)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("hubert", {}),
        ("wav2vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}),
    ],
)
def test_other_architectures_work_also_from_several_threads(tmp_path, kind, settings):
    model = write_w2v2(tmp_path, kind, **settings)
    waves = [make_noise(seed=seed) for seed in range(12)]
    ours = list(
        map_in_threads(get_encoder("w2v2", model=str(tmp_path), device="cpu").encode, waves)
    )
    np.testing.assert_allclose(ours, [run_stock_w2v2(model, wave) for wave in waves], atol=2e-4)


@pytest.mark.parametrize(("samples", "bands"), [(1_600, 80), (48_000, 80), (100_161, 128)])
def test_whisper_equals_transformers(tmp_path, backend, samples, bands):
    model, wave = write_whisper(tmp_path, num_mel_bins=bands), make_noise(samples)
    encoder = Whisper(tmp_path, device="cpu", padding=False)
    reference = run_stock_whisper(model, wave)
    assert isinstance(encoder, LayerEncoder)
    assert encoder.layer_count == 3
    np.testing.assert_allclose(encoder.frames(wave), reference, atol=5e-4)
    np.testing.assert_allclose(encoder.frames(30 * wave, depth=2), reference[:2], atol=5e-4)
    np.testing.assert_allclose(encoder.encode(wave), reference.mean(1), atol=5e-4)


def test_whisper_takes_a_clip_longer_than_its_positions_in_equal_chunks(tmp_path):
    model, wave = write_whisper(tmp_path, max_source_positions=100), make_noise(48_000)
    encoder = Whisper(tmp_path, device="cpu", padding=False)
    halves = [run_stock_whisper(model, half) for half in np.split(wave, 2)]
    np.testing.assert_allclose(encoder.frames(wave), np.concatenate(halves, axis=1), atol=5e-4)
    padded = get_encoder("whisper", model=tmp_path, device="cpu")
    for unusual_wave in (np.zeros(60 * 16_000, np.float32), make_noise(1), make_noise(32_001)):
        assert np.isfinite(padded.encode(unusual_wave)).all()


def test_a_clip_that_fills_whispers_input_gets_no_padding(tmp_path):
    model, wave = write_whisper(tmp_path, max_source_positions=100), make_noise(32_000)
    ours = get_encoder("whisper", model=tmp_path, device="cpu").frames(wave)
    np.testing.assert_allclose(ours, run_stock_whisper(model, wave), atol=5e-4)


@pytest.mark.parametrize("saved", ["in shards", "as a pickle", "as a classifier"])
def test_whisper_is_read_however_it_was_saved(tmp_path, saved):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    model, directory = write_whisper(tmp_path), tmp_path / "again"
    if saved == "as a classifier":
        transformers.WhisperForAudioClassification.from_pretrained(tmp_path).save_pretrained(
            directory
        )
    elif saved == "in shards":
        whole = transformers.WhisperModel.from_pretrained(tmp_path)
        whole.save_pretrained(directory, max_shard_size="200kB")
    else:
        model.config.save_pretrained(directory)
        torch.save(model.state_dict(), directory / "pytorch_model.bin")
    ours = Whisper(directory, device="cpu", padding=False).frames(make_noise())
    np.testing.assert_allclose(ours, run_stock_whisper(model, make_noise()), atol=5e-4)


def test_a_model_of_the_other_family_is_named(tmp_path):
    write_whisper(tmp_path)
    with pytest.raises(InputError, match=r"not a wav2vec 2\.0 model .*'whisper'"):
        get_encoder("w2v2", model=tmp_path).encode(make_noise())


@pytest.mark.parametrize("flags", [{"avx512f", "avx512_bf16"}, {"avx2"}])
def test_real_whisper_is_faithful_on_every_layer(real_waves, real_whisper, monkeypatch, flags):
    present, (directory, _, reference) = flags & hardware.read_cpu_flags(), real_whisper
    monkeypatch.setattr(hardware, "read_cpu_flags", lambda: present)
    encoder = Whisper(device="cpu", padding=False)
    assert Whisper(directory, device="cpu").key == Whisper(device="cpu").key != encoder.key
    ours, centre = np.stack(list(map_in_threads(encoder.encode, real_waves))), reference.mean(0)
    assert ours.shape == (len(real_waves), encoder.layer_count, 512)
    assert compute_cosine(ours - centre, reference - centre).mean(0).min() > 0.995


def test_the_padding_summary_is_close_to_real_padding(real_waves, real_whisper):
    waves, (_, model, bare) = real_waves[:3], real_whisper
    reference = np.stack([run_stock_whisper(model, wave, "max_length")[:, :150] for wave in waves])
    centre = reference.mean((0, 2))
    reference = reference.mean(2) - centre
    ours = np.stack(list(map_in_threads(get_encoder("whisper", device="cpu").encode, waves)))
    assert compute_cosine(ours - centre, reference).mean(0).min() > 0.9
    assert compute_cosine(bare[:3] - centre, reference).mean(0).min() < 0.8


@pytest.mark.parametrize("samples", [1_600, 48_000])
def test_ecapa_equals_speechbrain(tmp_path, backend, samples):
    reference, wave = write_ecapa(tmp_path), make_noise(samples)
    ours = get_encoder("ecapa", model=tmp_path, device="cpu").encode(wave)
    np.testing.assert_allclose(ours, reference(wave), atol=2e-4)


def test_real_w2v2_is_faithful_on_every_layer(real_waves):
    transformers = pytest.importorskip("transformers")
    encoder = get_encoder("w2v2", device="cpu")
    try:
        directory = encoder.weights.get_directory()
    except Sep28kError as error:
        pytest.skip(str(error))
    assert get_encoder("w2v2", model=directory, device="cpu").key == encoder.key
    model = transformers.AutoModel.from_pretrained(directory).eval()
    reference = np.stack([run_stock_w2v2(model, wave) for wave in real_waves])
    ours, centre = np.stack(list(map_in_threads(encoder.encode, real_waves))), reference.mean(0)
    assert ours.shape == (len(real_waves), 12, 768)
    assert compute_cosine(ours - centre, reference - centre).mean(0).min() > 0.995
    np.testing.assert_array_equal(encoder.encode(real_waves[3]), ours[3])


@pytest.mark.parametrize("flags", [{"avx512_bf16", "avx512_vnni"}, {"avx512_vnni"}, set()])
def test_real_ecapa_is_faithful(real_waves, ecapa_directory, monkeypatch, flags):
    torch, speaker = map(pytest.importorskip, ("torch", "speechbrain.inference.speaker"))
    present = flags & hardware.read_cpu_flags()
    monkeypatch.setattr(hardware, "read_cpu_flags", lambda: present)
    overrides = {"pretrained_path": str(ecapa_directory)}
    stock = speaker.EncoderClassifier.from_hparams(str(ecapa_directory), overrides=overrides)
    encoder = get_encoder("ecapa", model=ecapa_directory, device="cpu")
    assert encoder.key == get_encoder("ecapa", device="cpu").key
    assert str(ecapa_directory) not in encoder.description
    for wave in real_waves[:4]:
        with limit_to_one_thread():
            reference = stock.encode_batch(torch.from_numpy(wave)[None])[0, 0].cpu().numpy()
        assert compute_cosine(encoder.encode(wave), reference) > 0.999
    for unusual_wave in (np.zeros(48_000, np.float32), make_noise(10)):
        assert np.isfinite(encoder.encode(unusual_wave)).all()


def test_encoding_does_not_change_the_torch_thread_count(tmp_path):
    torch = pytest.importorskip("torch")
    write_w2v2(tmp_path)
    before, encoder = torch.get_num_threads(), get_encoder("w2v2", model=tmp_path)
    encoder.encode(make_noise())
    list(map_in_threads(encoder.encode, [make_noise()] * 8))
    assert torch.get_num_threads() == before


def test_key_follows_content_and_precision_but_not_the_path(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "read_cpu_flags", lambda: {"avx512_bf16"})
    for name, seed in (("a", 0), ("copy", 0), ("other", 1)):
        write_w2v2(tmp_path / name, seed=seed)

    def get_key(name, precision="auto"):
        return get_encoder("w2v2", model=tmp_path / name, precision=precision, device="cpu").key

    assert get_key("a") == get_key("copy") == get_key("a", "fp32")
    assert len({get_key("a"), get_key("other"), get_key("a", "bf16")}) == 3


@requires_torch
@pytest.mark.parametrize(
    ("flags", "ecapa", "w2v2", "whisper"),
    [
        ({"avx2", "avx512_bf16", "avx512_vnni"}, "int8+bf16", "bf16", "int8+bf16"),
        ({"avx2", "avx_vnni"}, "int8+fp32", "fp32", "int8+fp32"),
        ({"avx2"}, "fp32", "fp32", "int8+fp32"),
        (set(), "fp32", "fp32", "fp32"),
    ],
)
def test_auto_precision_follows_the_cpu(monkeypatch, flags, ecapa, w2v2, whisper):
    monkeypatch.setattr(hardware, "read_cpu_flags", lambda: flags)
    assert get_encoder("ecapa", device="cpu").arithmetic == ecapa
    assert get_encoder("w2v2", device="cpu").arithmetic == w2v2
    assert get_encoder("whisper", device="cpu").arithmetic == whisper


@requires_torch
def test_a_key_needs_neither_torch_nor_the_hub():
    code = (
        "import sys; from sep28k.encoders import LayerEncoder, Whisper, get_encoder\n"
        "for name in ('ecapa', 'w2v2', 'spectral'): get_encoder(name, device='cpu').key\n"
        "assert isinstance(get_encoder('whisper', device='cpu'), LayerEncoder)\n"
        "print({'torch', 'transformers', 'speechbrain', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@requires_torch
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hubert", {}, "Unknown encoder 'hubert'"),
        ("w2v2", {"precision": "int8"}, "no precision 'int8'"),
        ("w2v2", {"precision": "bf16", "device": "cpu"}, "no fast bf16"),
        ("w2v2", {"device": "tpu"}, "Unknown device"),
        ("w2v2", {"model": "./no/such/directory"}, "neither a directory nor a Hub name"),
        ("w2v2", {"model": "."}, "needs config.json"),
        ("ecapa", {"model": "."}, "lacks hyperparams.yaml and embedding_model.ckpt"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(tmp_path, monkeypatch, name, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hardware, "read_cpu_flags", frozenset)
    with pytest.raises(InputError, match=message):
        get_encoder(name, **options)


def test_a_damaged_model_is_named(tmp_path):
    write_w2v2(tmp_path / "w2v2")
    write_ecapa(tmp_path / "ecapa")
    for name, file in (("w2v2", "model.safetensors"), ("ecapa", "embedding_model.ckpt")):
        os.truncate(tmp_path / name / file, 1000)
        with pytest.raises(InputError, match=f"{name}: cannot load this model"):
            get_encoder(name, model=tmp_path / name).encode(make_noise())


@requires_torch
def test_a_clip_past_the_limit_is_refused():
    with pytest.raises(InputError, match="60 s at most"):
        get_encoder("w2v2").encode(np.zeros(70 * 16_000, np.float32))


def test_a_missing_extra_raises_one_clear_error(monkeypatch):
    monkeypatch.setattr(hardware, "find_spec", lambda name: None)
    with pytest.raises(Sep28kError, match=r"needs torch and speechbrain.* `models` extra.*wheel"):
        get_encoder("ecapa")


def test_no_hub_raises_one_clear_error(tmp_path, monkeypatch):
    pytest.importorskip("speechbrain")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(Sep28kError, match=r"Cannot get speechbrain/.* --ecapa or SEP28K_ECAPA"):
        get_encoder("ecapa").encode(make_noise())


@pytest.mark.parametrize(
    ("name", "write_model"),
    [("whisper", write_whisper), ("w2v2", write_w2v2), ("ecapa", write_ecapa)],
)
def test_a_batch_equals_its_clips_one_by_one(tmp_path, backend, name, write_model):
    write_model(tmp_path)
    encoder = get_encoder(name, model=tmp_path, device="cpu")
    waves = np.stack([gain * make_noise(seed=seed) for seed, gain in enumerate((1, 0.01, 8, 0))])
    for each in [encoder] if name == "ecapa" else [encoder, FrameEncoder(encoder)]:
        # The recurrence of digital silence is undefined, so the frames leave that clip out.
        batch = waves if each is encoder else waves[:3]
        expected = [each.encode(wave) for wave in batch]
        tolerance = 2e-4 if each is encoder else 4e-3  # Frames are rounded to float16.
        np.testing.assert_allclose(each.encode_batch(batch), expected, atol=tolerance)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("name", "write_model"), [("whisper", write_whisper), ("w2v2", write_w2v2)]
)
def test_the_gpu_code_path_agrees_with_the_cpu_reference(
    tmp_path, monkeypatch, name, write_model, precision
):
    write_model(tmp_path)
    waves = np.stack([make_noise(seed=seed) for seed in range(3)])
    expected = get_encoder(name, model=tmp_path, device="cpu").encode_batch(waves)
    monkeypatch.setattr("sep28k.encoders.layers.has_onednn", lambda: False)
    monkeypatch.setattr("sep28k.encoders.layers.UNFUSED_ATTENTION_DEVICES", ())
    monkeypatch.setattr(hardware, "select_precision", lambda *_: precision)
    actual = get_encoder(name, model=tmp_path, device="cpu").encode_batch(waves)
    assert compute_cosine(actual, expected).min() > (0.995 if precision == "bf16" else 0.99999)


def test_w2v2_follows_do_normalize_in_a_processor_file(tmp_path):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    model, wave = write_w2v2(tmp_path, feat_extract_norm="layer", conv_bias=True), make_noise()
    normalizing_key = get_encoder("w2v2", model=tmp_path, device="cpu").key
    (tmp_path / "vocab.json").write_text('{"<pad>": 0}')
    tokenizer = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json")
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=False)
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(tmp_path)
    states = model(torch.from_numpy(wave)[None], output_hidden_states=True).hidden_states
    encoder = get_encoder("w2v2", model=tmp_path, device="cpu")
    np.testing.assert_allclose(encoder.encode(wave), torch.cat(states[1:]).mean(1), atol=2e-4)
    assert encoder.key != normalizing_key


@requires_torch
def test_ge2e_loads_its_legacy_checkpoint_and_separates_speakers(real_data):
    if not list(metadata.distributions(name="resemblyzer")):
        pytest.skip("needs the weights: pip install --no-deps resemblyzer==0.1.4")
    encoder = get_encoder("ge2e")
    (first, same), (other, _) = (
        [encoder.encode(read_audio(path)) for path in sorted(speaker.iterdir())[:2]]
        for speaker in sorted(real_data.glob("librispeech/*/"))[:2]
    )
    assert first @ same > first @ other + 0.1


@requires_torch
def test_ge2e_does_not_unpickle_a_file_with_another_checksum(tmp_path):
    (tmp_path / "pretrained.pt").write_bytes(b"other weights")
    with pytest.raises(InputError, match="not the weights of Resemblyzer"):
        get_encoder("ge2e", model=tmp_path / "pretrained.pt").encode(make_noise())


@given(st.integers(1, 60_000), st.floats(0.05, 20))
def test_spectral_has_one_shape_and_ignores_gain(samples, gain):
    encoder, wave = get_encoder("spectral"), make_noise(samples)
    vector = encoder.encode(wave)
    assert vector.shape == (85,)
    np.testing.assert_allclose(encoder.encode(wave * np.float32(gain)), vector, atol=1e-3)


def test_spectral_tells_pitches_apart():
    def encode_buzz(hertz, seed):
        buzz = np.arange(32_000) * hertz / 16_000 % 1
        return get_encoder("spectral").encode(
            buzz.astype(np.float32) + 0.1 * make_noise(32_000, seed)
        )

    assert (
        compute_cosine(encode_buzz(110, 0), encode_buzz(113, 1))
        > compute_cosine(encode_buzz(110, 0), encode_buzz(210, 1)) + 0.2
    )
