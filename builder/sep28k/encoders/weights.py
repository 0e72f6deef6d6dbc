"""Locate a model's files, and identify them by their content."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy from huggingface_hub import hf_hub_download

from sep28k.encoders.hardware import format_cause
from sep28k.errors import InputError, Sep28kError
lazy from sep28k.corpus import compute_sha256


@dataclass(frozen=True)
class Weights:
    """A model's files. `digest` hashes their content, so all copies share cached features."""

    origin: str
    digest: str
    #: Returns the directory of the files, after downloading them if necessary.
    get_directory: Callable[[], Path]

    @classmethod
    def from_files(cls, origin: str, files: list[Path]) -> Weights:
        """Hash local files, which must be in one directory."""
        checksums = {path.name: compute_sha256(path) for path in files}
        return cls(origin, _combine_checksums(checksums), lambda: files[0].parent)

    @classmethod
    def from_hub(
        cls, repository: str, revision: str, checksums: Mapping[str, str], option: str
    ) -> Weights:
        """Describe a pinned Hub revision. Its `checksums` give the digest without a download."""

        def download_files() -> Path:
            with translate_hub_errors(repository, option):
                paths = [hf_hub_download(repository, name, revision=revision) for name in checksums]
            return Path(paths[0]).parent

        return cls(f"{repository}@{revision}", _combine_checksums(checksums), download_files)


@contextmanager
def translate_hub_errors(repository: str, option: str) -> Iterator[None]:
    """Report a failed download, and name the `option` that takes a local directory instead."""
    try:
        yield
    except Exception as error:  # The client also raises the errors of its HTTP library.
        raise Sep28kError(
            f"Cannot get {repository} from the Hugging Face Hub ({format_cause(error)}). Check the "
            f"name and the connection, or pass a directory with the model's files as {option}."
        ) from error


@contextmanager
def translate_load_errors(directory: Path) -> Iterator[None]:
    """Name `directory` if its files are damaged, or belong to another kind of model."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # YAML, JSON, pickle, safetensors and torch share no base class.
        cause = format_cause(error)
        if "CUDA" in cause:
            raise Sep28kError(f"The GPU failed ({cause}). Use --device cpu.") from error
        raise InputError(
            f"{directory}: cannot load this model ({type(error).__name__}: {cause})."
        ) from error


def _combine_checksums(checksums: Mapping[str, str]) -> str:
    return hashlib.sha256("".join(sorted(checksums.values())).encode()).hexdigest()[:16]
