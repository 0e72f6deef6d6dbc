"""Clips with their parts or folds, from a config or from a user's files."""

lazy from sep28k.splits.opening import SplitLike, open_split, open_splits, resolve_config_names
lazy from sep28k.splits.split import Split
