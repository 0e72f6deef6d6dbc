"""A benchmark's output directory, which runs resume from and can share at the same time."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

from filelock import FileLock
from xxhash import xxh3_128_hexdigest

from sep28k.baselines.experiments.tables import build_summary_tables
from sep28k.errors import InputError
from sep28k.evaluation import RESULT_FORMAT, Result, read_result
from sep28k.io import OutputDirectory, TableFormat, atomic, render_table

#: It lists the hash of every file that a run wrote, so it stays valid when the directory moves.
MANIFEST = ".sep28k-benchmark.json"
TABLE_FILES: dict[str, TableFormat] = {"table.md": "markdown", "table.tex": "latex"}
_LOCK = ".sep28k-benchmark.lock"


@dataclass(frozen=True)
class BenchmarkDirectory:
    """Files that the manifest lists may be replaced. The output rule applies to all others."""

    output: OutputDirectory

    def list_unchanged(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that exist exactly as a run wrote them."""
        paths = {name: path for name in names if (path := self.output.path / name).is_file()}
        hashes = {name: xxh3_128_hexdigest(path.read_bytes()) for name, path in paths.items()}
        # A writer extends the manifest before it writes a file, so this order needs no lock.
        written = self._read_manifest()
        return [name for name, digest in hashes.items() if digest in written]

    def validate_files(self, names: Iterable[str]) -> None:
        """Raise `InputError` unless every file in `names` may be written."""
        # A file that another run creates during this check is not checked.
        existing = [name for name in names if (self.output.path / name).exists()]
        self.output.validate_files(sorted(set(existing) - set(self.list_unchanged(existing))))

    def write_files(self, files: Mapping[str, str]) -> None:
        """Write `files` in their order."""
        with self._lock:
            self.validate_files(files)
            # The manifest comes first, so that a killed run leaves no file that it does not list.
            hashes = {xxh3_128_hexdigest(content.encode()) for content in files.values()}
            manifest = {"format": 1, "written": sorted(self._read_manifest() | hashes)}
            atomic.write_text(self.output.path / MANIFEST, json.dumps(manifest))
            replace(self.output, overwrite=True).write_files(files)

    def write_tables(self) -> str:
        """Rewrite the tables from every result in the directory, and return the Markdown."""
        with self._lock:
            tables = build_summary_tables(read_results(self.output.path))
            files = {
                name: "\n\n".join(render_table(table, table_format) for table in tables) + "\n"
                for name, table_format in TABLE_FILES.items()
            }
            self.write_files(files)
        return files["table.md"]

    @cached_property
    def _lock(self) -> FileLock:
        """The reentrant lock of the directory, which is created at the first use."""
        self.output.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.output.path / _LOCK)

    def _read_manifest(self) -> set[str]:
        """Return the hashes of the files that runs have written here."""
        path = self.output.path / MANIFEST
        try:
            return set(json.loads(path.read_bytes())["written"])
        except FileNotFoundError:
            return set()
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path}: this manifest is damaged. Delete it, and run again with --overwrite."
            ) from error


def read_results(directory: Path) -> list[Result]:
    """Return the results among a directory's JSON files, also those of `baseline` and `score`."""
    results = []
    for path in sorted(directory.glob("*.json")):
        with suppress(InputError):
            if (result := read_result(path))["format"] == RESULT_FORMAT:
                results.append(cast(Result, result))
    return results
