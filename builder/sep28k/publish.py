"""Upload a release to the Hugging Face Hub, under a tag that never moves."""

import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from sep28k.errors import InputError, Sep28kError, format_truncated_list
from sep28k.release import (
    CARD_FILENAME,
    MANIFEST_FILENAME,
    Manifest,
    Release,
    ReleaseLike,
    get_split_filename,
    open_release,
    read_manifest,
)

_PRIVATE_PATTERNS = {
    "an access token": r"\bhf_[A-Za-z0-9]{30,}",
    "a local path": r"""(?:^|[\s"'`(=])(?:(?:file://|~)?/[\w.-]+/[\w.-]|[A-Za-z]:[\\/]+\w)""",
}


@dataclass(frozen=True)
class Published:
    """The result of `publish`. `uploaded` is False if the same content already had this tag."""

    url: str
    tag: str
    commit: str
    private: bool
    uploaded: bool


def get_release_tag(release: Release) -> str:
    """Return the release's Git tag, such as `v1.2.0` or `v1.2.0-custom.7978ad8f56`."""
    return "v" + release.version.replace("+", "-")


def files_to_publish(release: ReleaseLike, repo_id: str) -> dict[str, bytes]:
    """Check and return the files that `publish` would upload, without contacting the repository.

    Args:
        release: The release, as for `open_release`.
        repo_id: The repository's name, `ORG/NAME`.

    Returns:
        The content of the card, the manifest and each part's table, by file name.

    Raises:
        InputError: If `repo_id` is invalid, or a file has changed since the build, has extra
            columns, or contains an access token or a local path.
    """
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise InputError(str(error)) from error
    if "/" not in repo_id:
        raise InputError(f"{repo_id!r} names no owner; write it as ORG/NAME.")
    release = open_release(release)
    tables = [get_split_filename(c, part) for c, parts in release.configs.items() for part in parts]
    if mismatched := sorted(release.manifest["files"].keys() ^ {CARD_FILENAME, *tables}):
        raise InputError(
            f"{release.directory / MANIFEST_FILENAME}: its files are not those of its configs "
            f"({format_truncated_list(mismatched)}). Build the release again."
        )
    files = {name: release.read_file(name) for name in (CARD_FILENAME, *tables)}
    files[MANIFEST_FILENAME] = json.dumps(release.manifest, indent=1).encode()
    for name, content in files.items():
        path = release.directory / name
        strings = _extract_strings(path, content, release.schema)
        for kind, pattern in _PRIVATE_PATTERNS.items():
            if pc.any(pc.match_substring_regex(strings, pattern)).as_py():
                raise InputError(f"{path}: contains what looks like {kind}; nothing was uploaded.")
    return files


def _extract_strings(path: Path, content: bytes, schema: pa.Schema) -> pa.Array:
    """Return a text file's lines, or the strings of a table whose columns must be in `schema`."""
    if path.suffix != ".parquet":
        return pa.array(content.decode().splitlines(), pa.string())
    table = pq.ParquetFile(pa.BufferReader(content)).read()
    if not set(table.schema) <= set(schema) or table.schema.metadata:
        raise InputError(f"{path}: its columns are not a release's. Build the release again.")
    return pa.concat_arrays([c.unique() for c in table.columns if pa.types.is_string(c.type)])


def publish(release: ReleaseLike, repo_id: str, *, public: bool = False) -> Published:
    """Upload a release to the Hub in one commit, and tag it with its version.

    Publishing the same content again changes nothing, and completes an interrupted upload.

    Args:
        release: The release, as for `open_release`.
        repo_id: The repository's name, `ORG/NAME`. It is created if necessary.
        public: Whether a new repository is public.

    Returns:
        The repository's `url`, the `tag` and its `commit`, and the flags `private` and `uploaded`.

    Raises:
        InputError: If `files_to_publish` refuses the release.
        Sep28kError: If the tag exists with other content, the repository contains other data, or
            a request fails.
    """
    release = open_release(release)
    files = files_to_publish(release, repo_id)
    api = HfApi(library_name="sep28k-speakers")
    try:
        return _upload_release(api, release, repo_id, files, public)
    except HfHubHTTPError as error:
        status = error.response.status_code
        hint = " Set HF_TOKEN, or run `hf auth login`, with a token that may write there."
        raise Sep28kError(
            f"{repo_id}: the Hub answered {status} ({error.server_message or 'no message'})."
            + (hint if status in (401, 403) else "")
        ) from error
    except Sep28kError:
        raise
    except Exception as error:  # The Hub's and its HTTP client's errors have no common base.
        raise Sep28kError(
            f"{repo_id}: the upload to {api.endpoint} failed ({type(error).__name__}: {error}). "
            "It is safe to run it again."
        ) from error


def _upload_release(
    api: HfApi, release: Release, repo_id: str, files: dict[str, bytes], public: bool
) -> Published:
    """Create the repository if necessary, commit `files` and tag the commit."""
    repo: dict[str, Any] = {"repo_id": repo_id, "repo_type": "dataset"}
    tag = get_release_tag(release)
    url = str(api.create_repo(**repo, private=not public, exist_ok=True))
    head = api.repo_info(**repo)
    tags = {ref.name: ref.target_commit for ref in api.list_repo_refs(**repo).tags}
    revision = tag if tag in tags else head.sha
    remote_files = set(api.list_repo_files(**repo, revision=revision)) - {".gitattributes"}
    remote = _download_manifest(api, repo, revision) if MANIFEST_FILENAME in remote_files else None
    if tag in tags:
        if not remote or remote["content_sha256"] != release.manifest["content_sha256"]:
            raise Sep28kError(
                f"{repo_id}: the tag {tag} exists with other content, and a tag is never moved. "
                "Publish under a new version or another name."
            )
        return Published(url, tag, tags[tag], bool(head.private), uploaded=False)
    if remote_files and not remote:
        raise Sep28kError(
            f"{repo_id}: contains {format_truncated_list(sorted(remote_files))} and no release; "
            "choose another name."
        )
    if remote and remote["kind"] != release.manifest["kind"]:
        raise Sep28kError(
            f"{repo_id}: its release is {remote['kind']} and this one is "
            f"{release.manifest['kind']}; choose another name."
        )
    obsolete = (remote_files - files.keys()).intersection(remote["files"] if remote else ())
    commit = api.create_commit(
        **repo,
        operations=[
            *(CommitOperationAdd(name, content) for name, content in files.items()),
            *(CommitOperationDelete(name) for name in sorted(obsolete)),
        ],
        commit_message=f"Release {release.version}",
        parent_commit=head.sha,
    )
    api.create_tag(**repo, tag=tag, revision=commit.oid)
    return Published(url, tag, commit.oid, bool(head.private), uploaded=True)


def _download_manifest(api: HfApi, repo: dict[str, Any], revision: str | None) -> Manifest | None:
    """Return the revision's manifest, or None if its manifest.json is not a release's."""
    with tempfile.TemporaryDirectory() as cache_directory, suppress(InputError):
        path = api.hf_hub_download(
            **repo, filename=MANIFEST_FILENAME, revision=revision, cache_dir=cache_directory
        )
        return read_manifest(Path(path).parent)
    return None
