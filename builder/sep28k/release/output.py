"""Replace a release directory according to its manifest, without deleting any other file."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from sep28k.corpus import compute_sha256
from sep28k.errors import InputError, format_truncated_list
from sep28k.io import PathLike, settings, validate_output_directory
from sep28k.release.manifest import MANIFEST_FILENAME, FileEntry, read_manifest
from sep28k.release.versions import hash_json

#: File managers create these in any directory that they show.
_IGNORED_NAMES = (".DS_Store", "Thumbs.db", "desktop.ini")


def validate_release_directory(out: PathLike, inputs: Iterable[object], overwrite: bool) -> Path:
    """Check before building that `out` can be written. Ignores `inputs` that are not paths."""
    directory = validate_output_directory(out).path
    resolved = directory.resolve()
    if Path.cwd().is_relative_to(resolved) or os.path.ismount(resolved):
        raise InputError(f"{out}: a release replaces its directory, so name a subdirectory of it.")
    for path in (Path(p).expanduser() for p in inputs if isinstance(p, str | os.PathLike)):
        if path.resolve().is_relative_to(resolved):
            raise InputError(f"{path}: this input is inside the output {out}. Build elsewhere.")
    _find_user_files(directory, overwrite)
    return directory


def _read_listed_files(directory: Path) -> dict[str, FileEntry]:
    """Return the files that the directory's manifest lists, or none if it is not a release."""
    with suppress(InputError):
        return read_manifest(directory)["files"]
    return {}


def _find_user_files(directory: Path, overwrite: bool) -> list[str]:
    """List the files that were added to or edited in `directory`; raise unless `overwrite`."""
    listed, user_files = _read_listed_files(directory), []
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory).as_posix()
        if path.name in _IGNORED_NAMES or path.is_dir(follow_symlinks=False):
            continue
        if name in listed and path.is_file():
            if path.stat().st_size and compute_sha256(path) != listed[name]["sha256"]:
                user_files.append(name)
        elif not (listed and name == MANIFEST_FILENAME):
            user_files.append(name)
    if user_files and not overwrite:
        raise InputError(
            f"{directory}: already exists, with files that `sep28k build` did not write or that "
            f"were edited: {format_truncated_list(user_files)}. Choose another directory, or pass "
            "--overwrite (overwrite=True) to replace the release's files and keep all others."
        )
    return user_files


@contextmanager
def stage_release(directory: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty directory whose content replaces the release in `directory` on success."""
    directory = directory.resolve()
    staging = directory.with_name(f".{directory.name}.sep28k-build")
    new, old = staging / "new", staging / "old"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(settings.get_cache_directory("locks") / f"{hash_json(str(directory))}.lock"):
        if old.exists() and new.exists() and not directory.exists():
            old.rename(directory)  # An earlier build was killed between its two renames.
        shutil.rmtree(staging, ignore_errors=True)
        try:
            new.mkdir(parents=True)
            yield new
            if _find_user_files(directory, overwrite):
                _replace_files(new, directory)
            else:
                if directory.exists():
                    directory.rename(old)
                new.rename(directory)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(directory)) from error
        finally:
            if directory.exists() or not old.exists():
                shutil.rmtree(staging, ignore_errors=True)


def _replace_files(source: Path, directory: Path) -> None:
    """Move a release into a directory that has other files too, with the manifest last."""
    names = [*_read_listed_files(source), MANIFEST_FILENAME]
    validate_output_directory(directory, overwrite=True).validate_files(names)
    for name in _read_listed_files(directory).keys() - names:
        (directory / name).unlink(missing_ok=True)
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(directory / name)
