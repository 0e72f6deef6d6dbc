"""Write a release from a corpus and speaker labels."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sep28k import __version__
from sep28k.corpus import Corpus
from sep28k.errors import InputError, Sep28kError
from sep28k.io import PathLike, TableLike, run_in_threads
from sep28k.release.card import render_card
from sep28k.release.contents import ReleaseContents, assemble_contents, get_default_speakers
from sep28k.release.manifest import (
    CARD_FILENAME,
    FORMAT,
    FORMAT_VERSION,
    MANIFEST_FILENAME,
    FileEntry,
    Manifest,
    ReleaseKind,
    get_split_filename,
)
from sep28k.release.output import stage_release, validate_release_directory
from sep28k.release.reader import Release
from sep28k.release.verification import mark_verified
from sep28k.release.versions import DATASET_VERSION, hash_json, read_official_configs
from sep28k.sources import official_corpus, read_source_pins
from sep28k.speakers import Speakers, read_speakers

logger = logging.getLogger(__name__)


def build_release(
    out: PathLike,
    corpus: Corpus | None = None,
    speakers: Speakers | TableLike | None = None,
    *,
    corrections: TableLike | Sequence[TableLike] = (),
    only_listed: bool = False,
    synthetic: bool = False,
    overwrite: bool = False,
) -> Release:
    """Build a release.

    Without `corpus`, `speakers` and `corrections`, this is the official release. Any other has a
    local version, and the names of its own configs end in `_custom`.

    Args:
        out: The output directory: new, empty, or an unchanged earlier release.
        corpus: The clips and votes; SEP-28k and FluencyBank by default.
        speakers: Labels that replace all speaker labels. New splits are made from them.
        corrections: Tables of corrections or files from `sep28k speakers`, applied in order. They
            can remove clips from a split, but never add or move any.
        only_listed: Whether `speakers` may leave most clips without a speaker.
        synthetic: Whether to mark the release as generated data.
        overwrite: Whether `out` may contain other or edited files. The release's files are then
            replaced, and all others are kept.

    Returns:
        The release.

    Raises:
        InputError: If an input is invalid, or `out` may not be written.
        Sep28kError: If the official release would differ from its record.
    """
    if isinstance(corrections, str | os.PathLike | pd.DataFrame):
        corrections = [corrections]
    speaker_files = speakers.files if isinstance(speakers, Speakers) else (speakers,)
    inputs = [*speaker_files, *corrections, *(corpus.files if corpus else ())]
    directory = validate_release_directory(out, inputs, overwrite)
    corpus = corpus or official_corpus()
    if speakers is not None:
        if not isinstance(speakers, Speakers):
            speakers = read_speakers(speakers, corpus.clips)
        _validate_coverage(corpus, speakers, only_listed)
    contents = assemble_contents(corpus, speakers, corrections)

    is_official = corpus.official and speakers is None and not corrections
    if is_official and contents.entries != read_official_configs():
        raise Sep28kError(
            f"These values are not those recorded for dataset {DATASET_VERSION}, so nothing was "
            "written. Build altered tables as your own corpus (--labels), or restore the "
            "package's metadata."
        )
    kind: ReleaseKind = "official" if is_official else "synthetic" if synthetic else "custom"
    manifest = _build_manifest(kind, corpus, contents)
    with stage_release(directory, overwrite) as staging:
        manifest["files"] = _write_parts(staging, contents)
        card = render_card(Release(staging, manifest), contents).encode()
        manifest["files"][CARD_FILENAME] = _write_file(staging / CARD_FILENAME, card)
        _write_file(staging / MANIFEST_FILENAME, json.dumps(manifest, indent=1).encode())
    if is_official:
        mark_verified(manifest)
    return Release(directory, manifest)


def _validate_coverage(corpus: Corpus, speakers: Speakers, only_listed: bool) -> None:
    """Refuse a speaker table that would remove most labels, as it was probably a correction."""
    clip_ids, name = speakers.table["clip_id"], next(iter(speakers.files), "The speaker table")
    if not clip_ids.isin(corpus.clips["clip_id"]).all() or not clip_ids.is_unique:
        raise InputError(f"{name}: expected clips of this corpus, each once.")
    labelled_ids = get_default_speakers(corpus).table["clip_id"]
    lost_count = int((~labelled_ids.isin(clip_ids[speakers.table["speaker"].notna()])).sum())
    if 2 * lost_count > len(labelled_ids) and not (only_listed or "method" in speakers.provenance):
        raise InputError(
            f"{name}: {lost_count:,} of the {len(labelled_ids):,} clips that have a speaker would "
            "lose it. To change only the listed clips, pass the file as --corrections. To leave "
            "all others without a speaker, add --only-listed."
        )
    if lost_count:
        message = "%s clips get no speaker from these labels, and are in no split by speaker."
        logger.warning(message, f"{lost_count:,}")


def _build_manifest(kind: ReleaseKind, corpus: Corpus, contents: ReleaseContents) -> Manifest:
    """Return the manifest, with `files` still empty."""
    content_hash, pins = hash_json(contents.entries), read_source_pins()
    complete_configs = ["sep28k", "fluencybank"] if corpus.official else ["sep28k_custom"]
    defaults = ["sep28k_x2_custom", "sep28k_x_custom", "sep28k_x2"]
    defaults += [*(f"{name}_custom" for name in corpus.splits), *complete_configs]
    manifest: Manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "version": DATASET_VERSION + ("" if kind == "official" else f"+{kind}.{content_hash[:10]}"),
        "content_sha256": content_hash,
        "built_with": {"sep28k-speakers": __version__, "pyarrow": version("pyarrow")},
        "inputs": dict(corpus.inputs),
        "upstream": {k: pins[k] for k in ("repository", "commit")} if corpus.official else None,
        "labels": {"names": list(corpus.labels.names), "raters": corpus.labels.raters},
        "speakers": dict(contents.provenance),
        "quality_metrics": "published" if contents.has_published_quality else "speakers",
        "default_config": next(name for name in defaults if name in contents.entries),
        "complete_configs": complete_configs,
        "configs": contents.entries,
        "files": {},
    }
    if contents.corrections:
        manifest["corrections"] = contents.corrections
    return manifest


def _write_file(path: Path, content: bytes) -> FileEntry:
    """Write a file and return its manifest entry."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return {"sha256": hashlib.sha256(content).hexdigest(), "bytes": len(content)}


def _write_parts(directory: Path, contents: ReleaseContents) -> dict[str, FileEntry]:
    """Write a Parquet file for each part of each config, and return their manifest entries."""
    file_rows = {
        get_split_filename(name, part): rows
        for name, config in contents.configs.items()
        for part, rows in config.items()
    }

    def write_part(filename: str) -> FileEntry:
        buffer = pa.BufferOutputStream()
        pq.write_table(contents.table.take(file_rows[filename]), buffer)
        return _write_file(directory / filename, buffer.getvalue().to_pybytes())

    return dict(zip(file_rows, run_in_threads(write_part, list(file_rows)), strict=True))
