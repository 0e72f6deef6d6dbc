"""Batch rows for a torch `DataLoader`, whose default collation fails on nulls and uneven clips."""

from collections.abc import Mapping, Sequence
from math import nan
from typing import Any

lazy import torch

from sep28k.dataset.transcripts import TRANSCRIPT_SCHEMA
from sep28k.release import COLUMNS, NULLABLE_FLAGS

_TEXT_COLUMNS = (name for name, column in COLUMNS.items() if column.dtype == "string")
_LIST_COLUMNS = {*_TEXT_COLUMNS, *NULLABLE_FLAGS, *TRANSCRIPT_SCHEMA.names}


def collate(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Combine rows into a batch, as a `DataLoader`'s `collate_fn`.

    Args:
        rows: Rows from `load`, in any format.

    Returns:
        The values of each column. Numbers become tensors, with NaN for null. Text and nullable
        flags stay lists. `audio["array"]` is zero-padded to the longest clip, and
        `audio["length"]` has each clip's number of samples.
    """
    batch: dict[str, Any] = {}
    for name in rows[0]:
        values = [row[name] for row in rows]
        if name == "audio":
            waves = [torch.as_tensor(audio["array"]) for audio in values]
            batch[name] = {
                "array": torch.nn.utils.rnn.pad_sequence(waves, batch_first=True),
                "length": torch.tensor([len(wave) for wave in waves]),
                "sampling_rate": int(values[0]["sampling_rate"]),
            }
        elif name in _LIST_COLUMNS:
            batch[name] = [v if isinstance(v, str | None) else bool(v) for v in values]
        elif name == "labels":
            batch[name] = torch.stack([torch.as_tensor(value) for value in values])
        elif name in COLUMNS and (COLUMNS[name].dtype == "float64" or None in values):
            batch[name] = torch.tensor([nan if v is None else float(v) for v in values])
        else:
            batch[name] = torch.utils.data.default_collate(values)
    return batch
