"""Open the official release, a release directory, or a release on the Hub."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import xxhash
lazy from filelock import FileLock
lazy from huggingface_hub import hf_hub_download, snapshot_download

from sep28k import __version__
from sep28k.errors import InputError, Sep28kError
from sep28k.io import settings
from sep28k.release import shipped
from sep28k.release.manifest import MANIFEST_FILENAME, read_manifest
from sep28k.release.reader import Release, ReleaseLike
from sep28k.release.verification import verify_official_release
from sep28k.release.versions import DATASET_VERSION
lazy from sep28k.release.build import build_release

_HUB_NAME = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)


def open_release(release: ReleaseLike = None, *, revision: str | None = None) -> Release:
    """Open a release.

    Args:
        release: None for the official release, which is built in the cache on first use; a
            directory from `sep28k build`; or a string `ORG/NAME[@REVISION]` on the Hub. The string
            is a local path if a directory `ORG` exists.
        revision: A tag, branch or commit of a release on the Hub.

    Returns:
        The release. An official one has been verified against the record of its version.

    Raises:
        InputError: If it is not a release, or `revision` does not apply to it.
        Sep28kError: If a download fails.
    """
    match = _HUB_NAME.fullmatch(release) if isinstance(release, str) else None
    if match and not Path(match["owner"]).is_dir():
        if revision and match["revision"] not in (None, revision):
            raise InputError(f"{release} names another revision than {revision!r}; give only one.")
        release = _download_release(match["repo"], revision or match["revision"])
    elif revision is not None:
        cause = f"; {release} is a local path, as {match['owner']}/ exists" if match else ""
        raise InputError(f"A revision applies only to a release on the Hub, ORG/NAME{cause}.")
    if isinstance(release, Release):
        return release
    return _open_cached_release() if release is None else _read_release(Path(release).expanduser())


def _read_release(directory: Path) -> Release:
    """Read the manifest in `directory`, and verify the release if it is marked as official."""
    release = Release(directory, read_manifest(directory))
    if release.manifest["kind"] == "official":
        verify_official_release(release)
    return release


def _open_cached_release() -> Release:
    """Open the official release in the cache, and build it first if necessary."""
    # The record determines the values, and the other two files the card.
    paths = (shipped.RECORD_PATH, shipped.ACCURACY_PATH, shipped.RESULTS_PATH)
    digest = xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in paths))
    key = f"{__version__}-{digest}"
    directory = settings.get_cache_root() / "releases" / key / "sep28k"
    if release := _read_if_intact(directory):
        return release
    with FileLock(settings.get_cache_directory("releases", key) / "first-use.lock"):
        if release := _read_if_intact(directory):
            return release
        shutil.rmtree(directory, ignore_errors=True)
        return build_release(directory)


def _read_if_intact(directory: Path) -> Release | None:
    """Return the cached release, or None if it is absent, damaged or not the current version."""
    with suppress(InputError, FileNotFoundError):
        release = _read_release(directory)
        files = release.manifest["files"].items()
        if (release.manifest["kind"], release.version) == ("official", DATASET_VERSION) and all(
            (directory / name).stat().st_size == entry["bytes"] for name, entry in files
        ):
            return release
    return None


def _download_release(repo_id: str, revision: str | None) -> Path:
    """Download a release from the Hub into the cache, and return its directory."""
    options: dict = {"repo_type": "dataset", "cache_dir": settings.get_cache_directory("hub")}
    try:
        # The manifest comes first, so that nothing else of a foreign dataset is downloaded.
        path = hf_hub_download(repo_id, MANIFEST_FILENAME, revision=revision, **options)
        directory = Path(path).parent  # A snapshot's directory is named after its commit.
        files = read_manifest(directory)["files"]
        if missing := [name for name in files if not (directory / name).exists()]:
            snapshot_download(repo_id, revision=directory.name, allow_patterns=missing, **options)
    except Exception as error:  # The Hub's and its HTTP client's errors have no common base.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise Sep28kError(
            f"{repo_id}: no such directory, and no release could be downloaded from the Hub at "
            f"revision {revision or 'main'} ({type(error).__name__}: {cause}). "
            "A private repository needs HF_TOKEN or `hf auth login`."
        ) from error
    return directory
