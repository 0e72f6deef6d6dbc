"""The rule for outputs: write a path that does not exist, or with `overwrite`, never an input.

A caller validates its outputs before the long computation and writes through the result after it.
`inputs` are the job's input paths and other outputs; a directory protects every file in it, and
values that are not paths are ignored.
"""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sep28k.errors import InputError, format_truncated_list
from sep28k.io import atomic

type PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Output:
    """A file that may be written, from `validate_output_path`. `path` is None for stdout."""

    path: Path | None
    overwrite: bool = False

    def write(self, content: bytes | str) -> None:
        """Write the whole file atomically."""
        if self.path is None:
            sys.stdout.write(content if isinstance(content, str) else content.decode())
            return
        with self.stage_file() as temporary_path:
            temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)

    def write_json(self, data: object) -> None:
        """Write `data` as strict JSON."""
        self.write(json.dumps(data, indent=1, allow_nan=False) + "\n")

    @contextmanager
    def stage_file(self) -> Iterator[Path]:
        """Yield a temporary path for a library to write to, which then becomes the output."""
        if self.path is None:
            raise InputError("This output cannot go to standard output; give a file name.")
        with atomic.replace_file(self.path.resolve()) as temporary_path:
            yield temporary_path
            # Another process may have created the file during the computation.
            _validate_files([self.path], self.overwrite)


@dataclass(frozen=True)
class OutputDirectory:
    """A directory from `validate_output_directory`. The output rule applies to each file."""

    path: Path
    overwrite: bool = False
    inputs: tuple[object, ...] = ()

    def validate_files(self, names: Iterable[str]) -> None:
        """Raise `InputError` unless every relative name in `names` may be written."""
        _validate_files([self.path / name for name in names], self.overwrite, self.inputs)

    def write_files(self, files: Mapping[str, bytes | str]) -> None:
        """Write `files` by relative name, or none of them if one may not be written."""
        self.validate_files(files)
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            atomic.write_bytes(self.path / name, data)


def validate_output_path(
    path: PathLike | Output,
    *,
    overwrite: bool = False,
    inputs: Iterable[object] = (),
    allow_stdout: bool = False,
) -> Output:
    """Check now that a file can be written later. With `allow_stdout`, `-` is standard output."""
    if isinstance(path, Output):
        return path
    if os.fspath(path) == "-":
        if not allow_stdout:
            raise InputError("This output cannot go to standard output; give a file name.")
        if any(isinstance(other, Output) and other.path is None for other in inputs):
            raise InputError("Only one output can go to standard output.")
        return Output(None)
    if os.fspath(path).endswith(("/", os.sep)):
        raise InputError(f"{path}: this is a directory; give a file name.")
    file = Path(path).expanduser()
    _validate_files([file], overwrite, inputs)
    return Output(file, overwrite)


def validate_output_directory(
    path: PathLike, *, overwrite: bool = False, inputs: Iterable[object] = ()
) -> OutputDirectory:
    """Check now that a directory can be created or written to. It may contain other files."""
    if os.fspath(path) == "-":
        raise InputError("This output is a directory, which cannot go to standard output.")
    directory = OutputDirectory(Path(path).expanduser(), overwrite, tuple(inputs))
    if directory.path.exists() and not directory.path.is_dir():
        raise InputError(f"{path}: this is a file; give a directory name.")
    _reject_inputs([directory.path], [i for i in directory.inputs if isinstance(i, Output)])
    _validate_parent(directory.path)
    return directory


def _validate_files(paths: list[Path], overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Apply the output rule to each of `paths`."""
    for parent in {path.resolve().parent for path in paths}:
        _validate_parent(parent)
    existing = [path for path in paths if path.exists()]
    for path in existing:
        if not path.is_file():
            kind = "a directory" if path.is_dir() else "a pipe or a device"
            raise InputError(f"{path}: this is {kind}; give the name of a regular file.")
    _reject_inputs(paths, inputs)
    if existing and not overwrite:
        raise InputError(
            f"{format_truncated_list(existing)}: already exists. Choose another name, or pass "
            "--overwrite (overwrite=True) to replace it."
        )


def _reject_inputs(paths: Iterable[Path], inputs: Iterable[object]) -> None:
    """Raise if one of `paths` is among `inputs`, or is an existing file in such a directory."""
    named = (other.path if isinstance(other, Output) else other for other in inputs)
    protected = {_identify_file(Path(p)) for p in named if isinstance(p, str | os.PathLike)}
    for path in paths if protected else ():
        parents = path.resolve().parents if path.is_file() else ()
        if not protected.isdisjoint(map(_identify_file, [path, *parents])):
            raise InputError(
                f"{path}: this is an input or another output of the same job, so it is never "
                "overwritten. Choose another name."
            )


def _identify_file(path: Path) -> object:
    """Return a key that is equal for all names of one file, through links and letter case."""
    path = path.expanduser()
    try:
        status = path.stat()
    except OSError, ValueError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def _validate_parent(directory: Path) -> None:
    """Raise unless files can be created in `directory`, which need not exist yet."""
    directory = directory.resolve()
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not ancestor.is_dir():
        raise InputError(f"{ancestor}: this part of the output path is a file, not a directory.")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise InputError(f"{ancestor}: this directory is not writable.")
