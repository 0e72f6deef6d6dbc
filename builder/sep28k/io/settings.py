"""Paths and limits of this machine."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

lazy from platformdirs import user_cache_path

from sep28k.errors import Sep28kError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_UNWRITABLE_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)

#: Our versioned results: inside the package in a wheel, beside `builder/` in a checkout.
METADATA = _PACKAGE_DIRECTORY / "metadata"
if not METADATA.is_dir():
    METADATA = _PACKAGE_DIRECTORY.parents[1] / "metadata"


def get_environment_path(variable: str) -> Path | None:
    """Return the path in an environment variable, or None if it is unset or empty."""
    value = os.environ.get(variable)
    return Path(value).expanduser() if value else None


def get_cache_root() -> Path:
    """Return the cache directory, whose content can all be recomputed. It may be read-only."""
    directory = _locate_cache()
    return directory if directory.is_dir() else get_cache_directory()


def get_cache_directory(*parts: str) -> Path:
    """Create and return a writable directory in the cache."""
    directory = _locate_cache().joinpath(*parts)
    with explain_cache_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return directory


@contextmanager
def explain_cache_errors(path: Path) -> Iterator[None]:
    """If `path` is in the cache and is not writable, raise an error that names SEP28K_HOME."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE_ERRNOS or not path.is_relative_to(_locate_cache()):
            raise
        raise Sep28kError(
            f"The cache {_locate_cache()} cannot be written to ({error.strerror}). "
            "Name another directory in SEP28K_HOME or --home."
        ) from error


def get_cpu_count() -> int:
    """Return the number of CPU cores that this process may use."""
    return os.process_cpu_count() or 1


def _locate_cache() -> Path:
    """Return the path of the cache, without creating it."""
    return (get_environment_path("SEP28K_HOME") or user_cache_path("sep28k")).absolute()
