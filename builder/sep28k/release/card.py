"""Render the dataset card: the YAML header that `datasets` reads, and the Markdown body."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
lazy import jinja2
lazy import yaml

from sep28k.release import shipped
from sep28k.release.columns import get_columns
from sep28k.release.manifest import get_split_filename
from sep28k.release.reader import Release
lazy from sep28k.release.contents import ReleaseContents

RELEASE_TITLES = {
    "official": "SEP-28k with speaker labels",
    "custom": "Unofficial build with local labels",
    "synthetic": "Synthetic demonstration corpus",
}


def render_card(release: Release, contents: ReleaseContents) -> str:
    """Return the text of the release's README.md."""
    manifest, is_official = release.manifest, release.manifest["kind"] == "official"
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sep28k.release"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _escape_text, "count": "{:,}".format, "share": "{:.1%}".format}
    body = environment.get_template("card.md.jinja").render(
        title=RELEASE_TITLES[manifest["kind"]],
        release=release,
        columns=get_columns(release.labels),
        statistics=list(_compute_statistics(contents, release.labels.types)),
        clip_count=len(contents.table),
        labelled_count=len(contents.table) - contents.table["speaker"].null_count,
        accuracy=json.loads(shipped.ACCURACY_PATH.read_bytes()) if is_official else {},
        results=shipped.RESULTS_PATH.read_text("utf-8").strip() if is_official else None,
    )
    return f"---\n{yaml.safe_dump(_build_header(release), sort_keys=False, width=200)}---\n{body}"


def _escape_text(value: object) -> str:
    """Replace each character of a user's text that Markdown or HTML interprets by an entity."""
    return re.sub(r"[^\w ,.()%-]|(?<=www)\.", lambda match: f"&#{ord(match[0])};", str(value))


def _build_header(release: Release) -> dict[str, Any]:
    """Return the card's YAML metadata."""
    features = [{"name": n, "dtype": c.dtype} for n, c in get_columns(release.labels).items()]
    configs = [
        {
            "config_name": name,
            # `datasets` keys its cache on this entry, not on the content of the files.
            "description": f"content {entry['content_sha256']}",
            "default": name == release.default_config,
            "data_files": [
                {"split": part, "path": get_split_filename(name, part)} for part in entry["splits"]
            ],
        }
        for name, entry in release.manifest["configs"].items()
    ]
    return {
        "pretty_name": RELEASE_TITLES[release.manifest["kind"]],
        **({"license": release.license, "language": ["en"]} if release.license else {}),
        "task_categories": ["audio-classification"],
        "tags": ["stuttering", "dysfluency", "speech"],
        "configs": configs,
        # With split sizes here, load_dataset(filters=...) would fail its size check.
        "dataset_info": [{"config_name": name, "features": features} for name in release.configs],
    }


def _compute_statistics(contents: ReleaseContents, types: tuple[str, ...]) -> Iterator[dict]:
    """Yield each part's size, speaker count, speaker leak and type rates."""
    flags = [np.asarray(contents.table[label]) for label in types]
    encoded = contents.table["speaker"].combine_chunks().dictionary_encode()
    voices = np.asarray(encoded.indices.fill_null(-1))
    for name, config in contents.configs.items():
        part_voices = {part: voices[rows][voices[rows] >= 0] for part, rows in config.items()}
        for part, rows in config.items():
            # A fold is tested after training on all other folds.
            training_parts = {"train"} if "train" in config else config.keys() - {part}
            leak = None
            if part != "train" and training_parts and len(part_voices[part]):
                training_voices = np.concatenate([part_voices[p] for p in training_parts])
                leak = np.isin(part_voices[part], training_voices).mean()
            yield {
                "config": name,
                "part": part,
                "clip_count": len(rows),
                "speaker_count": np.count_nonzero(np.bincount(part_voices[part])),
                "leak": leak,
                "rates": [flag[rows].mean() for flag in flags],
            }
