"""Open a `Split` from a config's name or from a user's files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sep28k.errors import InputError, format_truncated_list
from sep28k.filters import Filters, FiltersLike, resolve_filters
from sep28k.partitions import make_lopo_names
from sep28k.release import Release, ReleaseLike, open_release
from sep28k.splits.split import FAMILY_SUFFIXES, Split
lazy from sep28k.splits.user_files import read_split

#: A config's name (None: the default); a table, a directory of tables, or a list of tables; a
#: data frame; or a `Split`.
type SplitLike = Split | str | Path | Sequence[str | Path] | pd.DataFrame | None


def open_split(
    target: SplitLike = None,
    *,
    release: ReleaseLike = None,
    filters: FiltersLike = None,
    column: str | None = None,
) -> Split:
    """Open one config, or a split of your own.

    Args:
        target: A config's name, a table of clips and their parts, a directory or list of tables
            whose names give the parts, a data frame, or a `Split`. None is the default config.
        release: The release that holds the clips. None is the official one.
        filters: Filters to apply to every part.
        column: The column of parts, in a table that has several.

    Returns:
        The split.

    Raises:
        InputError: If the config does not exist, a table cannot be read or names an unknown clip,
            or `target` stands for several configs, as `lopo` does.

    Example:
        >>> open_split("sep28k_e").frames()["test"]
    """
    splits = open_splits(target, release=release, filters=filters, column=column)
    if len(splits) > 1:
        names = format_truncated_list([split.name for split in splits.values()], 10)
        raise InputError(f"{target} stands for a config for each show; name one of {names}.")
    return next(iter(splits.values()))


def open_splits(
    target: SplitLike = None,
    *,
    release: ReleaseLike = None,
    filters: FiltersLike = None,
    column: str | None = None,
) -> dict[str, Split]:
    """Open all the splits that a name stands for.

    Args:
        target: As in `open_split`, or `lopo`, `lopo_rebuilt` or `lopo_custom`.
        release: The release that holds the clips. None is the official one.
        filters: Filters to apply to every part.
        column: The column of parts, in a table that has several.

    Returns:
        Each show's split by the show's name for `lopo` and its variants, else one split by name.

    Raises:
        InputError: If the config does not exist, or a table cannot be read or names an unknown
            clip.
    """
    filters = resolve_filters(filters)
    if isinstance(target, Split):
        return {target.name: _apply_filters(target, filters)}
    release = open_release(release)
    if isinstance(target, Sequence) and not isinstance(target, str) and len(target) == 1:
        target = target[0]
    if target is None or (isinstance(target, str) and not _is_path(target, release)):
        if column is not None:
            raise InputError(f"A column of parts is for a file of your own; {target} is a config.")
        configs = resolve_config_names(release, target)
        splits = {key: _read_config(release, config) for key, config in configs.items()}
    else:
        split = read_split(target, release, column)
        splits = {split.name: split}
    return {key: _apply_filters(split, filters) for key, split in splits.items()}


def resolve_config_names(release: Release, name: str | None) -> dict[str, str]:
    """Return each show's config for `lopo` and its variants, else the one config by its name."""
    family = _normalize_config_name(name or "")
    if family not in FAMILY_SUFFIXES or family in release.configs:
        return {(config := release.resolve_config_name(name)): config}
    stems = make_lopo_names(release.read_main_clips()["show"].unique())
    configs = {show: stem + FAMILY_SUFFIXES[family] for show, stem in stems.items()}
    if existing := {show: config for show, config in configs.items() if config in release.configs}:
        return existing
    others = [config for config in release.configs if config.startswith("lopo_")]
    raise InputError(
        f"Release {release.version} has no configs for {family}"
        + (f"; it has {format_truncated_list(others, 20)}." if others else ".")
    )


def _read_config(release: Release, config: str) -> Split:
    """Read all parts of a config."""
    parts = {part: release.read_part(config, part) for part in release.configs[config]}
    return Split.from_parts(config, release, parts)


def _normalize_config_name(name: str) -> str:
    """Return the name in lower case, with underscores for hyphens."""
    return name.lower().replace("-", "_")


def _is_path(name: str, release: Release) -> bool:
    """Return whether `name` is a path. A config's name takes precedence over a local file."""
    if _normalize_config_name(name) in (*release.configs, *FAMILY_SUFFIXES):
        return False
    return any(separator in name for separator in (".", "/", os.sep)) or Path(name).exists()


def _apply_filters(split: Split, filters: Filters) -> Split:
    """Return the split with the clips that pass. Folds that are already fixed stay the same."""
    if not filters.get_bounds():
        return split
    labels = split.release.labels
    if split.fold_indices is None:
        parts = {part: filters.apply(table, part, labels) for part, table in split.parts.items()}
        split = split.with_parts(parts)
    else:
        passed = filters.apply(split.table, split.name, labels)["clip_id"].to_pylist()
        split = split.select_rows(split.clips["clip_id"].isin(passed).to_numpy())
    return replace(split, filters=replace(split.filters, **filters.to_dict()))
