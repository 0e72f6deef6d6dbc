"""Label speakers from clip embeddings, by our method or by that of Bayerl et al. (2022)."""

lazy from sep28k.speakers.embeddings import cluster_average_linkage, normalize_rows, sum_by_group
lazy from sep28k.speakers.label import label_embeddings, label_speakers
lazy from sep28k.speakers.table import (
    Speakers,
    load_speakers,
    read_speakers,
    validate_speakers_path,
    write_speakers,
)
