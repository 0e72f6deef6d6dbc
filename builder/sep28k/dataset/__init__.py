"""A split as Hugging Face `datasets` rows, and what training on them needs."""

lazy from sep28k.dataset.audio_column import ClipAudio, embed_audio, register_clip_audio
lazy from sep28k.dataset.batches import collate
lazy from sep28k.dataset.folds import holdout
lazy from sep28k.dataset.loading import build_dataset_info, load
lazy from sep28k.dataset.matching import find_usable_audio, join_audio
lazy from sep28k.dataset.targets import add_task_labels
lazy from sep28k.dataset.training import audio_classifier, class_names, predict, trainer_parts
