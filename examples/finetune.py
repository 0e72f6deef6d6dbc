"""Fine-tune a Transformers audio classifier on a split, and score it on the test clips."""

import argparse
from pathlib import Path

import torch
from transformers import Trainer, TrainingArguments, set_seed

import sep28k
from sep28k.dataset import audio_classifier, holdout, predict, trainer_parts
from sep28k.evaluation import as_text, score_predictions, write_predictions, write_result

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="such as openai/whisper-base or facebook/wav2vec2-base-960h")
parser.add_argument("split", nargs="?", help="a config or a split file (default: sep28k_x2)")
parser.add_argument("--audio", required=True, help="directory of clips or whole episodes")
parser.add_argument("--out", required=True, type=Path, help="a new directory for the output")
parser.add_argument("--task", default="types", help="types, binary, single or one type")
parser.add_argument("--fold", help="number or name, for a split that has folds")
parser.add_argument("--release", help="a directory from `sep28k build`, or ORG/NAME")
parser.add_argument("--epochs", type=float, default=3)
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--learning-rate", type=float, default=5e-5)
parser.add_argument("--workers", type=int, default=0, help="processes that read audio, for a GPU")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--bf16", action="store_true")


def main(options):
    """Train, predict the validation and test clips, and score the predictions."""
    if any(options.out.glob("*")):
        parser.error(f"{options.out} is not empty; choose a new directory.")
    set_seed(options.seed)
    split = holdout(options.split, fold=options.fold, release=options.release)
    clips = sep28k.load(split, task=options.task, audio=options.audio)
    model, extractor = audio_classifier(options.model, clips)
    if hasattr(model, "freeze_feature_encoder"):
        model.freeze_feature_encoder()
    args = TrainingArguments(
        options.out, num_train_epochs=options.epochs, learning_rate=options.learning_rate,
        per_device_train_batch_size=options.batch_size, warmup_steps=0.1, seed=options.seed,
        bf16=options.bf16, dataloader_num_workers=options.workers,
        use_cpu=not torch.accelerator.is_available(),
        eval_strategy="epoch", save_strategy="best", save_only_model=True, save_total_limit=1,
        load_best_model_at_end=True, metric_for_best_model="average_precision",
    )  # fmt: skip
    trainer = Trainer(**trainer_parts(model, extractor, clips, args))
    trainer.train()
    trainer.save_model(options.out / "model")

    files = {part: options.out / f"{part}.csv" for part in ("validation", "test")}
    for part, file in files.items():
        write_predictions(file, predict(trainer, clips[part]))
    result = score_predictions(split, files["test"], task=options.task, tune_on=files["validation"])
    write_result(options.out / "result.json", result)
    print(as_text(result))


if __name__ == "__main__":
    main(parser.parse_args())
