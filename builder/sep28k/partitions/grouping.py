"""Part names, stable hashes and row grouping, which all recipes share."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from sep28k.corpus import Labels

PART_NAMES = ("train", "validation", "test")
#: The part index of a clip that is in no part.
EXCLUDED = -1


def make_fold_names(fold_count: int) -> list[str]:
    """Return `fold_0`, `fold_1` and so on."""
    return [f"fold_{index}" for index in range(fold_count)]


def make_lopo_names(shows: Iterable[str]) -> dict[str, str]:
    """Map each show to a unique ASCII name for its leave-one-podcast-out config."""
    names: dict[str, str] = {}
    for show in sorted(set(shows)):
        letters = unicodedata.normalize("NFKD", show.lower()).encode("ascii", "ignore").decode()
        name = "lopo_" + re.sub(r"[^a-z0-9]+", "_", letters).strip("_")
        if name == "lopo_" or name in names.values():
            name = f"{name.rstrip('_')}_{hash_names([show])[0]:016x}"
        names[show] = name
    return names


def hash_names(names: Iterable[str], seed: int = 0) -> np.ndarray:
    """Return a pseudo-random uint64 for each name, independent of library versions."""
    digests = (hashlib.blake2b(f"{seed}:{n}".encode(), digest_size=8).digest() for n in names)
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def group_rows_by_part(part_names: pd.Series) -> dict[str, np.ndarray]:
    """Convert a column of part names to a config: train, validation, test, then other parts."""
    names = sorted(
        part_names.dropna().unique(),
        key=lambda name: ((*PART_NAMES, name).index(name), len(name), name),
    )
    return {name: np.flatnonzero(part_names.isin([name])) for name in names}


def get_part_indices(config: Mapping[str, np.ndarray], clip_count: int) -> np.ndarray:
    """Return the index of each clip's part in `config`, or `EXCLUDED`."""
    part_indices = np.full(clip_count, EXCLUDED)
    for index, rows in enumerate(config.values()):
        part_indices[rows] = index
    return part_indices


def compute_type_flags(clips: pd.DataFrame, labels: Labels) -> np.ndarray:
    """Return a boolean (clips, types) array of the types that have a majority of votes."""
    return clips[[f"{label}_votes" for label in labels.types]].to_numpy() >= labels.majority


def find_connected_components(clip_ids: pd.Series, *keys: pd.Series) -> np.ndarray:
    """Return a component index per clip, connecting clips that share a non-null value of a key."""
    node_count, clip_nodes, value_nodes = len(clip_ids), [], []
    for key in keys:
        codes, values = pd.factorize(key)
        clip_nodes.append(np.flatnonzero(codes >= 0))
        value_nodes.append(node_count + codes[codes >= 0])
        node_count += len(values)
    edges = np.concatenate(clip_nodes), np.concatenate(value_nodes)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(node_count, node_count))
    components = connected_components(graph, directed=False)[1][: len(clip_ids)]
    # Ordering by hash shuffles the components identically for any row order.
    min_hashes = pd.Series(hash_names(clip_ids.tolist())).groupby(components).transform("min")
    return np.unique(min_hashes.to_numpy(), return_inverse=True)[1]
