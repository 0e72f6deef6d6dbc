"""Encoders on machines other than this one, and the flags that choose them."""

import argparse
import shutil

import numpy as np
import pytest

from sep28k.cli.encoder_options import add_encoder, get_encoder_options
from sep28k.encoders import EncoderOptions, get_encoder, hardware
from sep28k.errors import InputError
from sep28k.io import map_in_threads
from tiny_models import write_ecapa, write_w2v2, write_whisper

WAVES = np.random.default_rng(0).normal(0, 0.1, (40, 16_000)).astype(np.float32)
for_each_encoder = pytest.mark.parametrize(
    ("name", "write_model"),
    [("whisper", write_whisper), ("w2v2", write_w2v2), ("ecapa", write_ecapa)],
)


@pytest.fixture(autouse=True)
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("failure", ["missing", "changed"])
def test_plain_torch_replaces_the_private_operators(torch, tmp_path, monkeypatch, failure):
    from sep28k.encoders.layers import has_onednn

    write_whisper(tmp_path)
    monkeypatch.setattr(hardware, "read_cpu_flags", lambda: {"avx2"})

    def encode_with(precision):
        encoder = get_encoder("whisper", model=tmp_path, precision=precision, device="cpu")
        return encoder.encode(WAVES[0])

    before = encode_with("fp32"), encode_with("int8")
    if failure == "missing":
        monkeypatch.setattr(torch.ops, "mkldnn", object(), raising=False)
        monkeypatch.setattr(torch.ops, "onednn", object(), raising=False)
    else:
        monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", lambda x, *_: 0 * x)
    has_onednn.cache_clear()
    try:
        np.testing.assert_allclose(encode_with("fp32"), before[0], atol=1e-4)
        np.testing.assert_allclose(encode_with("int8"), before[1], atol=5e-3)
    finally:
        has_onednn.cache_clear()


def test_kernels_limited_to_avx2_get_the_precision_of_such_a_cpu(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    monkeypatch.setattr(hardware, "read_cpu_flags", hardware.read_cpu_flags.__wrapped__)
    assert get_encoder("ecapa", device="cpu").precision == "fp32"
    assert get_encoder("w2v2", device="cpu").precision == "fp32"


def test_a_gpu_without_kernels_is_skipped_or_reported(torch, monkeypatch, caplog):
    def raise_missing_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with a flag.")

    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_missing_kernel)
    assert get_encoder("whisper").device == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(InputError, match=r"cannot run on the GPU .*no kernel image.*--device cpu"):
        get_encoder("whisper", device="cuda")


def test_tf32_is_off_inside_a_gpu_run_and_as_it_was_afterwards(torch):
    conv = torch.backends.cudnn.conv
    assert conv.fp32_precision == "tf32"
    with hardware.disable_tf32("cuda:0"):
        assert conv.fp32_precision == "ieee"
    assert conv.fp32_precision == "tf32"


@for_each_encoder
def test_a_network_keeps_all_its_tensors_on_its_device(tmp_path, monkeypatch, name, write_model):
    """torch's "meta" device, like a GPU, refuses CPU operands."""
    write_model(tmp_path)
    monkeypatch.setattr(hardware, "select_device", lambda device: "meta")
    monkeypatch.setattr(hardware, "select_precision", lambda *_: "fp32")
    encoder = get_encoder(name, model=tmp_path)
    if name == "ecapa":  # SpeechBrain's filterbank does not support the meta device.
        network = encoder._get_network()
        network.filterbank = lambda waves: waves.new_empty(len(waves), 101, 24)
        network.feature_norm = lambda features, lengths: features
    assert encoder.run_network(WAVES[:2]).is_meta


@for_each_encoder
def test_a_gpu_gives_what_the_cpu_gives(torch, tmp_path, name, write_model):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    write_model(tmp_path)
    waves = [*WAVES, WAVES[0, :5000]]
    cpu, gpu = (
        list(map_in_threads(get_encoder(name, model=tmp_path, device=device).encode, waves))
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu, cpu, atol=2e-4)


def parse_options(flags):
    parser = argparse.ArgumentParser()
    add_encoder(parser, ("w2v2", "whisper", "spectral"))
    return get_encoder_options(parser.parse_args(flags.split()))


def test_without_a_flag_each_model_keeps_its_own_encoder():
    options = parse_options("--precision fp32 --device cpu")
    assert options == EncoderOptions(None, None, "fp32", "cpu")
    assert (
        options.create_encoder("whisper").name,
        options.create_encoder("whisper").precision,
    ) == ("whisper", "fp32")


def test_a_models_flag_implies_its_encoder():
    assert (
        parse_options("--w2v2 facebook/wav2vec2-base-960h").create_encoder("whisper").name == "w2v2"
    )
    assert parse_options("--encoder whisper --whisper a/b") == EncoderOptions("whisper", "a/b")


@pytest.mark.parametrize("flags", ["--encoder whisper --w2v2 a/b", "--whisper a/b --w2v2 a/b"])
def test_flags_for_two_encoders_are_refused(flags):
    with pytest.raises(InputError, match="name different encoders"):
        parse_options(flags)
