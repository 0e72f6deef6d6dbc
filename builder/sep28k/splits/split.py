"""The one type for clips with their parts or folds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sep28k.corpus import Targets, Task, get_task
from sep28k.errors import InputError, format_truncated_list
from sep28k.filters import Filters
from sep28k.partitions import PART_NAMES, assign_agnostic_folds, make_fold_names
from sep28k.release import Release, to_dataframe
from sep28k.splits.grouping import SpeakerGrouping, encode_speakers, get_speaker_names

#: The number of speaker-grouped folds of a split that has only one part.
DEFAULT_FOLD_COUNT = 5
#: Each name stands for one config per show, whose name has this suffix.
FAMILY_SUFFIXES = {"lopo": "", "lopo_rebuilt": "_rebuilt", "lopo_custom": "_custom"}
_NO_INDICES = np.empty(0, np.intp)

#: Row indices by the name of a part.
type PartIndices = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Clips with their parts or folds, and the task that is evaluated on them.

    Get one from `open_split`, `open_protocol` or `holdout`. Parts are named `train`, `validation`,
    `test`, `fold_N`, or as in the user's file. Each of `folds` is itself a `Split` of the same
    `clips`, with the row indices `train`, `validation` and `test`.

    Attributes:
        name: The name of the config, the user's file or the fold.
        release: The release that the clips belong to.
        table: Every clip once, with the release's columns.
        indices: The rows of `table` in each part. A user's split may list a clip in two parts.
        task: The task that defines `truth`.
        kind: "holdout", "folds", or "loso" if each fold's speakers are left out one at a time.
        fold_indices: The parts of each fold. If None, the folds follow from the parts' names.
        test_task: The task of the test clips, if they are of a release with other raters.
        filters: The filters that were applied.
        is_user_defined: Whether the split was read from `files` or a data frame.
        files: The user's files that define the split.
        notes: Sentences on how the split was read, which results repeat.
        original_part_names: The user's name of each part, such as `dev` for `validation`.
        metadata: JSON values that results repeat, such as the audit's verdict.
        unrestricted: The split before `select_clips`, against which coverage is measured.
    """

    name: str
    release: Release
    table: pa.Table
    indices: PartIndices
    task: Task = field(default_factory=get_task)
    kind: Literal["holdout", "folds", "loso"] = "holdout"
    fold_indices: Mapping[str, PartIndices] | None = None
    test_task: Task | None = None
    filters: Filters = field(default_factory=Filters)
    is_user_defined: bool = False
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    original_part_names: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    unrestricted: Split | None = None

    def __repr__(self) -> str:
        sizes = {part: len(indices) for part, indices in self.indices.items()}
        return f"Split({self.name!r}, {sizes})"

    @classmethod
    def from_parts(
        cls, name: str, release: Release, parts: Mapping[str, pa.Table], **fields: Any
    ) -> Split:
        """Build a split from each part's rows of `release`; `fields` are further attributes."""
        task = Task("types", release.labels, release.labels.majority)
        return cls(name, release, *_merge_parts(parts), **{"task": task, **fields})

    @cached_property
    def parts(self) -> dict[str, pa.Table]:
        """Each part's clips as an Arrow table."""
        return {part: _take_rows(self.table, indices) for part, indices in self.indices.items()}

    def frames(self) -> dict[str, pd.DataFrame]:
        """Return each part's clips as a data frame."""
        return {part: to_dataframe(table) for part, table in self.parts.items()}

    def stack_parts(self) -> pd.DataFrame:
        """Return a row for each clip in each part, with the part's name in the column `split`."""
        names = np.repeat(list(self.indices), [len(rows) for rows in self.indices.values()])
        clips = self.clips.iloc[np.concatenate(list(self.indices.values()))]
        return clips.reset_index(drop=True).assign(split=names)

    @cached_property
    def clips(self) -> pd.DataFrame:
        """Every clip once. All indices, and the rows of `truth`, refer to this data frame."""
        return to_dataframe(self.table)

    @property
    def family_name(self) -> str:
        """For one show's `lopo` config, the name that stands for those of all shows."""
        families = reversed(FAMILY_SUFFIXES.items())
        return next(family for family, suffix in families if self.name.endswith(suffix))

    @property
    def train(self) -> np.ndarray:
        """The row indices of the part `train`; empty if there is none."""
        return self.indices.get("train", _NO_INDICES)

    @property
    def validation(self) -> np.ndarray:
        """The row indices of the part `validation`; empty if there is none."""
        return self.indices.get("validation", _NO_INDICES)

    @property
    def test(self) -> np.ndarray:
        """The row indices of the part `test`; empty if there is none."""
        return self.indices.get("test", _NO_INDICES)

    @property
    def classes(self) -> tuple[str, ...]:
        """The task's classes, in the order of the columns of `truth`."""
        return self.task.classes

    @cached_property
    def targets(self) -> Targets:
        """The task's targets for every clip."""
        targets = self.task.compute_targets(self.clips)
        if self.test_task:
            test_targets = self.test_task.compute_targets(self.clips.iloc[self.scored_indices])
            for name, values in vars(targets).items():
                values[self.scored_indices] = getattr(test_targets, name)
        return targets

    @property
    def truth(self) -> np.ndarray:
        """Whether each clip has each class, of shape (clips, classes)."""
        return self.targets.truth

    @property
    def shares(self) -> np.ndarray:
        """The share of raters who chose each type; for a class task, `truth` as 0 or 1."""
        return self.targets.shares

    @cached_property
    def votes(self) -> np.ndarray:
        """The votes for each dysfluency type, of shape (clips, types)."""
        return self.clips[[f"{label}_votes" for label in self.task.labels.types]].to_numpy(np.int8)

    @cached_property
    def speaker_names(self) -> pd.Series:
        """Each clip's `speaker`, else its `speaker_group`; null where the speaker is unknown."""
        return get_speaker_names(self.clips)

    @cached_property
    def speaker_codes(self) -> np.ndarray:
        """An integer for each clip's speaker, or for its episode if the speaker is unknown."""
        return encode_speakers(self.clips)

    @property
    def group_codes(self) -> np.ndarray:
        """As `speaker_codes`, with one integer for all voices that may be one person."""
        return self._grouping.group_codes

    @cached_property
    def _grouping(self) -> SpeakerGrouping:
        return SpeakerGrouping.from_clips(self.clips)

    def find_related_clips(self, indices: np.ndarray) -> np.ndarray:
        """Return a mask of the clips that must not be trained on when `indices` are tested."""
        return self._grouping.find_related_clips(indices)

    @cached_property
    def folds(self) -> list[Split]:
        """The folds to train and test on. No clip is tested twice."""
        if self.fold_indices is None:
            return self.derive_folds()
        return [self.make_fold(name, **parts) for name, parts in self.fold_indices.items()]

    @cached_property
    def scored_indices(self) -> np.ndarray:
        """The row indices of the test clips of all folds."""
        return np.concatenate([_NO_INDICES, *(fold.test for fold in self.folds)])

    @property
    def sklearn_splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The (train, test) indices of each fold, as scikit-learn's `cv=` takes them."""
        return [(fold.train, fold.test) for fold in self.folds]

    def make_fold(
        self, name: str, train: np.ndarray, test: np.ndarray, validation: np.ndarray = _NO_INDICES
    ) -> Split:
        """Return a fold of the same clips with the given row indices."""
        indices = {"train": train, "validation": validation, "test": test}
        if not len(validation):
            del indices["validation"]
        return replace(self, name=name, indices=indices, fold_indices=None, unrestricted=None)

    def derive_folds(self, scored_part: str = "test") -> list[Split]:
        """Return the folds that the parts' names imply, with `scored_part` as the test clips."""
        unnamed = [rows for part, rows in self.indices.items() if part not in PART_NAMES]
        if scored_part in self.indices:
            # Without a part `train`, as with folds beside a test part, the unnamed parts train.
            train = self.indices.get("train", np.unique(np.concatenate([_NO_INDICES, *unnamed])))
            validation = self.validation if scored_part == "test" else _NO_INDICES
            return [self.make_fold(scored_part, train, self.indices[scored_part], validation)]
        if scored_part == "test" and len(self.indices) == 1:
            return self.make_grouped_folds(DEFAULT_FOLD_COUNT)
        if scored_part != "test" or len(unnamed) < len(self.indices):
            raise InputError(
                f"{self.name} has no split {scored_part!r} to score; it has "
                f"{', '.join(self.indices)}."
            )
        is_repeated = np.bincount(np.concatenate(unnamed), minlength=len(self.table)) > 1
        if is_repeated.any():
            repeated = format_truncated_list(self.clips["clip_id"][is_repeated].tolist(), 3)
            raise InputError(f"{self.name}: a clip can be in only one fold, unlike {repeated}.")
        rows = np.arange(len(self.table))
        return [
            self.make_fold(name, np.delete(rows, test), test) for name, test in self.indices.items()
        ]

    def make_grouped_folds(self, fold_count: int, indices: np.ndarray | None = None) -> list[Split]:
        """Return folds that share no voice or audio and test no doubtful clip, less empty ones."""
        indices = np.arange(len(self.table)) if indices is None else indices
        tests = self._grouping.assign_test_folds(fold_count, indices)
        return [
            self.make_fold(name, indices[~self.find_related_clips(test)[indices]], test)
            for name, test in zip(make_fold_names(fold_count), tests, strict=True)
            if len(test)
        ]

    def redraw_folds(self, seed: int) -> Split:
        """Return the split with the folds of `seed`, if its folds are random as `sep28k_cv5`'s."""
        is_random = self.kind == "folds" and re.fullmatch(r"sep28k_cv\d+(_custom)?", self.name)
        if not seed or not is_random or self.is_user_defined:
            return self
        assigned = assign_agnostic_folds(self.clips, len(self.indices), seed, self.task.labels)
        indices = {name: np.flatnonzero(assigned == n) for n, name in enumerate(self.indices)}
        redrawn = replace(self, indices=indices)
        return redrawn.with_folds(redrawn.derive_folds())

    def with_folds(self, folds: Sequence[Split]) -> Split:
        """Return the split with the given folds, which index the same clips."""
        return replace(self, fold_indices={fold.name: fold.indices for fold in folds})

    def with_parts(self, parts: Mapping[str, pa.Table]) -> Split:
        """Return the split with only the given parts, from which new folds follow."""
        table, indices = _merge_parts(parts)
        return replace(
            self, table=table, indices=indices, fold_indices=None, metadata={}, unrestricted=None
        )

    def select_clips(self, clip_ids: Iterable[str]) -> Split:
        """Return the same folds on the named clips. The other clips lower a result's coverage."""
        mask = self.clips["clip_id"].isin(list(clip_ids)).to_numpy()
        return replace(self.select_rows(mask), unrestricted=self.unrestricted or self)

    def select_rows(self, mask: np.ndarray) -> Split:
        """Return the same folds on the rows in `mask`, without lowering a result's coverage."""
        new_index = np.cumsum(mask) - 1

        def reindex_parts(parts: PartIndices) -> PartIndices:
            return {part: new_index[rows[mask[rows]]] for part, rows in parts.items()}

        return replace(
            self,
            table=self.table.filter(mask),
            indices=reindex_parts(self.indices),
            fold_indices={fold.name: reindex_parts(fold.indices) for fold in self.folds},
        )


def _take_rows(table: pa.Table, indices: np.ndarray) -> pa.Table:
    """Return the rows at `indices`, without a copy if they are consecutive, as a config's are."""
    is_consecutive = len(indices) and (np.diff(indices) == 1).all()
    return table.slice(indices[0], len(indices)) if is_consecutive else table.take(indices)


def _merge_parts(parts: Mapping[str, pa.Table]) -> tuple[pa.Table, PartIndices]:
    """Return the distinct clips in order of first occurrence, and each part's row indices."""
    table = pa.concat_tables(parts.values(), promote_options="default")
    rows = pc.index_in(table["clip_id"], pc.unique(table["clip_id"])).to_numpy().astype(np.intp)
    first_rows = np.unique(rows, return_index=True)[1]
    boundaries = np.cumsum([len(part) for part in parts.values()])[:-1]
    indices = dict(zip(parts, np.split(rows, boundaries), strict=True))
    return (table if len(first_rows) == len(table) else table.take(first_rows)), indices
