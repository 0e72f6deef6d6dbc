"""Add a task's targets as the column `labels`."""

import logging
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sep28k.corpus import Task

logger = logging.getLogger(__name__)


def add_task_labels(
    parts: Mapping[str, pa.Table], task: Task, name: str, *, soft_labels: bool = False
) -> dict[str, pa.Table]:
    """Return the clips that have a target, with a class index or a float per type in `labels`."""
    labelled, excluded_counts = {}, {}
    for part, clips in parts.items():
        targets = task.compute_targets(clips)
        if task.exclusive:
            labels = pa.array(targets.truth.argmax(1), pa.int64())
        else:
            values = (targets.shares if soft_labels else targets.truth).astype(np.float32)
            labels = pa.FixedSizeListArray.from_arrays(values.ravel(), len(task.classes))
        if task.min_votes != task.labels.majority:  # The flags must agree with `labels`.
            for label in task.labels.names:
                flags = pa.array(np.asarray(clips[f"{label}_votes"]) >= task.min_votes)
                clips = clips.set_column(clips.schema.get_field_index(label), label, flags)
        labelled[part] = clips.append_column("labels", labels)
        if not targets.kept.all():
            labelled[part] = labelled[part].filter(targets.kept)
            excluded_counts[part] = len(clips) - len(labelled[part])
    if excluded_counts:
        logger.warning(
            "The task %s leaves out %s of %s clips of %s, which are in none of its classes: %s.",
            task.name,
            f"{sum(excluded_counts.values()):,}",
            f"{sum(map(len, parts.values())):,}",
            name,
            ", ".join(f"{count:,} in {part}" for part, count in excluded_counts.items()),
        )
    return labelled
