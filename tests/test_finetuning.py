import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sep28k
from sep28k.dataset import audio_classifier, predict, trainer_parts
from sep28k.errors import InputError
from tiny_models import write_w2v2, write_whisper

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
pytest.importorskip("accelerate")
pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory'")

EXAMPLE = Path(__file__).parents[1] / "examples" / "finetune.py"
CONFIG = "sep28k_x_custom"


@pytest.fixture(scope="module", autouse=True)
def _use_one_thread():
    """Threads only wait for each other on models this small."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    write_whisper(directory / "whisper", encoder_layers=1)
    transformers.WhisperFeatureExtractor().save_pretrained(directory / "whisper")
    write_w2v2(directory / "w2v2", num_hidden_layers=1, conv_stride=[20, 4, 2, 2, 2, 2, 2])
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory / "w2v2")
    return directory


@pytest.fixture(scope="module")
def load(demo_release, demo_corpus):
    def load_subset(task):
        clips = sep28k.load(CONFIG, release=demo_release, audio=demo_corpus.audio, task=task)
        return {part: rows.select(range(12)) for part, rows in clips.items()}

    return load_subset


def build_trainer(model, clips, directory, **settings):
    transformers.set_seed(0)
    args = transformers.TrainingArguments(directory, use_cpu=True, save_strategy="no", **settings)
    return transformers.Trainer(**trainer_parts(*audio_classifier(model, clips), clips, args))


@pytest.mark.parametrize(
    ("model", "split", "extra_arguments"),
    [
        ("whisper", CONFIG, ["--task", "types"]),
        ("w2v2", "sep28k_cv5_custom", ["--task", "binary", "--fold", "1"]),
    ],
)
def test_the_example_trains_and_ends_with_our_score(
    models, demo_release, demo_corpus, tmp_path, capsys, model, split, extra_arguments
):
    example = runpy.run_path(str(EXAMPLE))
    paths = ["--audio", demo_corpus.audio, "--release", demo_release.directory, "--out", tmp_path]
    arguments = map(str, [models / model, split, *paths, "--epochs", 0.1, *extra_arguments])
    options = example["parser"].parse_args(list(arguments))
    example["main"](options)
    result = json.loads((tmp_path / "result.json").read_bytes())
    assert result["task"] == extra_arguments[1]
    assert result["clips"] == len(pd.read_csv(tmp_path / "test.csv"))
    assert result["coverage"]["share"] == 1
    assert "validation.csv" in result["thresholds"]["how"]
    assert f"{result['macro_f1']:.3f}" in capsys.readouterr().out
    with pytest.raises(SystemExit):  # It would overwrite the first run.
        example["main"](options)


def test_the_example_is_short():
    assert len(EXAMPLE.read_bytes().splitlines()) <= 60


def test_whisper_has_a_window_of_three_seconds_and_reopens_in_stock_transformers(
    models, load, tmp_path
):
    clips = load("types")
    trainer = build_trainer(models / "whisper", clips, tmp_path)
    scores = predict(trainer, clips["test"]).set_index("clip_id")
    trainer.save_model(tmp_path)
    model = transformers.AutoModelForAudioClassification.from_pretrained(tmp_path)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)
    row = clips["test"][5]
    inputs = extractor(row["audio"]["array"], sampling_rate=16000, return_tensors="pt")
    assert inputs["input_features"].shape == (1, 80, 300)
    expected = model(**inputs).logits.sigmoid()[0].detach()
    assert np.allclose(scores.loc[row["clip_id"]], expected, atol=1e-5)
    assert list(scores) == [f"{name}_score" for name in model.config.id2label.values()]
    whole = transformers.AutoModelForAudioClassification.from_pretrained(models / "whisper")
    positions = [each.encoder.embed_positions.weight for each in (model, whole)]
    assert torch.equal(positions[0], positions[1][:150])
    with pytest.raises(InputError, match="window is 3 s"):
        trainer.data_collator([row | {"audio": {"array": np.ones(64000), "sampling_rate": 16000}}])


@pytest.mark.parametrize("task", ["types", "binary"])
def test_training_learns_the_training_clips(models, load, tmp_path, task):
    clips = load(task)
    settings = {"max_steps": 25, "learning_rate": 5e-3, "per_device_train_batch_size": 12}
    trainer = build_trainer(models / "whisper", clips, tmp_path, **settings)
    before = trainer.evaluate(clips["train"])
    trainer.train()
    after = trainer.evaluate(clips["train"])
    assert after["eval_loss"] < 0.8 * before["eval_loss"]
    assert after["eval_average_precision"] > before["eval_average_precision"]


@pytest.mark.parametrize("task", ["types", "binary"])
def test_a_balanced_loss_favours_no_class(models, load, tmp_path, task):
    clips = load(task)
    trainer = build_trainer(models / "w2v2", clips, tmp_path)
    labels = trainer.data_collator(list(clips["train"]))["labels"]
    bias = torch.zeros(trainer.model.config.num_labels, requires_grad=True)
    trainer.compute_loss_func({"logits": bias.expand(len(labels), -1)}, labels).backward()
    present = labels.any(0) if task == "types" else slice(None)
    assert labels.float().mean() != 0.5
    assert bias.grad[present].abs().max() < 1e-6


def test_accumulated_batches_give_the_loss_of_one_large_batch(models, load, tmp_path):
    losses = [
        build_trainer(
            models / "whisper",
            load("types"),
            tmp_path,
            max_steps=1,
            per_device_train_batch_size=12 // step_count,
            gradient_accumulation_steps=step_count,
        )
        .train()
        .training_loss
        for step_count in (1, 3)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize(("missing_column", "remedy"), [("labels", "task="), ("audio", "audio=")])
def test_rows_without_labels_or_audio_are_refused(load, missing_column, remedy):
    with pytest.raises(InputError, match=remedy):
        audio_classifier("unread", {"train": load("types")["train"].remove_columns(missing_column)})


def test_new_layer_weights_are_uniform_and_saved_ones_are_kept(models, load, tmp_path):
    clips = load("types")
    model, extractor = audio_classifier(models / "w2v2", clips, use_weighted_layer_sum=True)
    assert model.layer_weights.tolist() == [0.5, 0.5]
    model.layer_weights.data = torch.tensor([1.0, 2.0])
    model.save_pretrained(tmp_path)
    extractor.save_pretrained(tmp_path)
    assert audio_classifier(tmp_path, clips)[0].layer_weights.tolist() == [1, 2]


@pytest.mark.parametrize("average_tokens", [True, False])
def test_the_loss_does_not_depend_on_the_gpu_count(models, load, tmp_path, average_tokens):
    clips, losses = load("types"), []
    trainer = build_trainer(
        models / "whisper", clips, tmp_path, average_tokens_across_devices=average_tokens
    )
    for gpu_count in (1, 4):
        trainer.args._n_gpu = gpu_count
        batches = iter([trainer.data_collator(list(clips["train"]))])
        (batch,), label_count = trainer.get_batch_samples(batches, 1, trainer.args.device)
        loss = trainer.compute_loss(trainer.model.eval(), batch, num_items_in_batch=label_count)
        losses.append(loss.mean().item())
    assert losses[1] == pytest.approx(losses[0])
