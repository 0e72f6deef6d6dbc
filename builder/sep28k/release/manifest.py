"""The manifest: what a release contains, how it was built, and its checksums."""

import json
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from sep28k.corpus import Labels
from sep28k.errors import InputError

MANIFEST_FILENAME = "manifest.json"
CARD_FILENAME = "README.md"
FORMAT = "sep28k-release"
FORMAT_VERSION = 2

type ReleaseKind = Literal["official", "custom", "synthetic"]


class ConfigEntry(TypedDict):
    """A config's part sizes, a hash of its clip ids, and a hash of the ids and all values."""

    splits: dict[str, int]
    membership_sha256: str
    content_sha256: str


class FileEntry(TypedDict):
    """A file's checksum and size."""

    sha256: str
    bytes: int


class CorrectionSummary(TypedDict):
    """The corrections' effects as sentences and table rows, and a hash of the base labels."""

    summary: list[str]
    rows: list[dict[str, str | int]]
    voices: str


class Manifest(TypedDict):
    """The content of a release's `manifest.json`.

    Attributes:
        kind: `official`, `custom` or `synthetic`.
        version: The dataset's version, with a local suffix unless the release is official.
        inputs: The SHA-256 of each input table.
        upstream: The repository and commit of SEP-28k's labels, or None for another corpus.
        labels: The labels' `names`, and the number of `raters`. Format 1 omits it.
        speakers: How the speaker labels were made.
        quality_metrics: Whether the clustering metrics are the corpus's `published` ones or those
            of the `speakers`. Releases before dataset 1.2.0 omit it.
        corrections: What corrections changed, if there were any.
        complete_configs: The configs that together contain every clip once.
        configs: Each config's part sizes and hashes.
        files: Each file's checksum and size.
    """

    format: str
    format_version: int
    kind: ReleaseKind
    version: str
    content_sha256: str
    built_with: dict[str, str]
    inputs: dict[str, str]
    upstream: dict[str, str] | None
    labels: NotRequired[dict[str, Any]]
    speakers: dict[str, Any]
    quality_metrics: NotRequired[Literal["published", "speakers"]]
    corrections: NotRequired[CorrectionSummary]
    default_config: str
    complete_configs: list[str]
    configs: dict[str, ConfigEntry]
    files: dict[str, FileEntry]


def get_manifest_labels(manifest: Manifest) -> Labels:
    """Return the manifest's labels, which are SEP-28k's in format 1."""
    entry = manifest.get("labels")
    return Labels(tuple(entry["names"]), entry["raters"]) if entry else Labels()


def get_split_filename(config: str, part: str) -> str:
    """Return the path of a part's Parquet file, relative to the release."""
    return f"data/{config}/{part}.parquet"


def read_manifest(directory: Path) -> Manifest:
    """Read and validate the manifest of the release in `directory`."""
    path = directory / MANIFEST_FILENAME
    try:
        manifest = json.loads(path.read_bytes())
        is_release = manifest["format"] == FORMAT
    except OSError, ValueError, KeyError, TypeError:
        is_release = False
    if not is_release:
        raise InputError(f"{directory}: not a release: it has no {path.name} from `sep28k build`.")
    if manifest.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{directory}: built by a newer sep28k-speakers; upgrade to open it.")
    if missing_keys := sorted(Manifest.__required_keys__ - manifest.keys()):
        raise InputError(f"{path}: is damaged; it lacks {', '.join(missing_keys)}.")
    for name in manifest["files"]:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{path}: lists {name!r}, which is outside the release.")
    return manifest
