"""Atomic writes: a file is either complete or unchanged."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sep28k.errors import InputError
from sep28k.io import settings


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces `path` if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path}: this is a directory; give a file name.")
    temporary_path = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.part")
    try:
        with settings.explain_cache_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            temporary_path.replace(path)
    except OSError as error:
        # A full disk is reported without a file name, and users do not know the temporary one.
        if error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with replace_file(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    write_bytes(path, text.encode())
