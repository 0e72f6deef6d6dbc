"""Read the files of a release."""

import hashlib
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
lazy import pyarrow.compute as pc

from sep28k.corpus import Labels
from sep28k.errors import InputError
from sep28k.io import PathLike
from sep28k.release.columns import NULLABLE_FLAGS, QUALITY_COLUMNS, build_schema
from sep28k.release.manifest import CARD_FILENAME, Manifest, get_manifest_labels, get_split_filename
from sep28k.release.shipped import load_online_clip_ids

_CITATION_PATH = Path(__file__).parent / "templates" / "citation.bib"


@dataclass(frozen=True)
class Release:
    """A built dataset, from `open_release` or `build_release`.

    Every read verifies the file's checksum, and raises `InputError` if it differs.

    Attributes:
        directory: The directory with the release's files.
        manifest: The content of its `manifest.json`.
    """

    directory: Path
    manifest: Manifest

    @property
    def version(self) -> str:
        """The version, such as `1.2.0` or `1.2.0+custom.7978ad8f56`."""
        return self.manifest["version"]

    @property
    def license(self) -> str:
        """The licence's identifier on the Hub, or an empty string for a user's own corpus."""
        return "cc-by-nc-4.0" if self.manifest["upstream"] else ""

    @property
    def citation(self) -> str:
        """The BibTeX entries to cite, or an empty string for a user's own corpus."""
        return _CITATION_PATH.read_text("utf-8").strip() if self.manifest["upstream"] else ""

    @property
    def labels(self) -> Labels:
        """The label names and the number of raters."""
        return get_manifest_labels(self.manifest)

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the rows."""
        return build_schema(self.labels)

    @property
    def configs(self) -> dict[str, dict[str, int]]:
        """The number of clips in each part of each config."""
        return {name: entry["splits"] for name, entry in self.manifest["configs"].items()}

    @property
    def default_config(self) -> str:
        """The name of the config that is used if none is given."""
        return self.manifest["default_config"]

    @property
    def is_model_labelled(self) -> bool:
        """Whether a model made the speaker labels, apart from any corrections."""
        return "method" in self.manifest["speakers"]

    @cached_property
    def has_published_quality(self) -> bool:
        """Whether `silhouette` and `episode_*` describe the published clusters, not `speaker`."""
        if "quality_metrics" in self.manifest:
            return self.manifest["quality_metrics"] == "published"
        # Before dataset 1.2.0, only the card recorded this.
        return b"the published values" in self.read_file(CARD_FILENAME)

    def resolve_config_name(self, config: str | None) -> str:
        """Return the exact name of `config`, or the default for None."""
        name = self.default_config if config is None else config.lower().replace("-", "_")
        if name in self.configs:
            return name
        if name.endswith("_custom") and self.manifest["kind"] == "official":
            hint = "Configs named *_custom are in a release from `sep28k build --speakers FILE`."
        elif f"{name}_custom" in self.configs:
            hint = f"Did you mean {name}_custom?"
        elif matches := get_close_matches(name, self.configs, n=3, cutoff=0.7):
            hint = f"Did you mean {' or '.join(matches)}?"
        else:
            hint = f"It has {', '.join(self.configs)}."
        raise InputError(f"Release {self.version} has no config {config!r}. {hint}")

    def read_file(self, name: str) -> bytes:
        """Read a file that the manifest lists."""
        path = self.directory / name
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != self.manifest["files"][name]["sha256"]:
            cause = "has changed since the release was built" if content else "is missing or empty"
            raise InputError(f"{path}: {cause}. Build the release again with --overwrite.")
        return content

    def read_stored_part(self, config: str, part: str) -> pa.Table:
        """Read a part's rows with only the columns of its file."""
        content = self.read_file(get_split_filename(config, part))
        return pq.ParquetFile(pa.BufferReader(content)).read()

    def read_part(self, config: str, part: str, columns: list[str] | None = None) -> pa.Table:
        """Read a part's rows in the current schema, optionally only `columns`."""
        table = self.read_stored_part(config, part)
        if "in_online_subset" not in table.column_names:
            table = self._upgrade_table(table, config)
        return table.select(columns or table.column_names).combine_chunks()

    def _upgrade_table(self, table: pa.Table, config: str) -> pa.Table:
        """Add the columns that a release before dataset 1.2.0 lacks, as nulls if unknown."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        if self.has_published_quality:
            columns |= {f"published_{name}": table[name] for name in QUALITY_COLUMNS}
        if self.manifest["upstream"]:
            online_ids = pa.array(load_online_clip_ids(), pa.string())
            columns["in_online_subset"] = pc.is_in(table["clip_id"], online_ids)
        if config in self.manifest["complete_configs"][1:]:  # The supplement, by interview.
            interviews = pc.binary_join_element_wise(table["show"], table["episode"], "_")
            columns["speaker_group"] = interviews
        tables = [self.schema.empty_table(), pa.table(columns)]
        return pa.concat_tables(tables, promote_options="default")

    def read_main_clips(self) -> pd.DataFrame:
        """Read every clip once, except FluencyBank's."""
        return to_dataframe(self.read_part(self.manifest["complete_configs"][0], "train"))

    def read_all_rows(self) -> pa.Table:
        """Read every clip once, including FluencyBank's."""
        configs = self.manifest["complete_configs"]
        return pa.concat_tables(self.read_part(config, "train") for config in configs)

    def clips(self) -> pd.DataFrame:
        """Return every clip once, including FluencyBank's, as a data frame."""
        return to_dataframe(self.read_all_rows())

    def splits(self, config: str | None = None) -> dict[str, pd.DataFrame]:
        """Read a config.

        Args:
            config: The config's name, or None for the default.

        Returns:
            A data frame for each part.

        Raises:
            InputError: If the release has no such config.
        """
        name = self.resolve_config_name(config)
        return {part: to_dataframe(self.read_part(name, part)) for part in self.configs[name]}


#: A release, its directory, `ORG/NAME` on the Hub, or None for the official release.
type ReleaseLike = Release | PathLike | None


def to_dataframe(table: pa.Table) -> pd.DataFrame:
    """Convert rows of a release to a data frame with nullable string and boolean types."""
    frame = table.to_pandas(types_mapper={pa.string(): pd.StringDtype()}.get)
    return frame.astype({name: "boolean" for name in NULLABLE_FLAGS if name in frame})
