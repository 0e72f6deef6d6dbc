"""The upstream label files, pinned to one commit and verified by checksum.

SEP-28k (Lea et al. 2021) is 28,177 three-second clips from eight podcasts, each labelled by three
annotators; 4,144 FluencyBank clips were labelled alike. Bayerl et al. (2022) added speaker labels
and splits. All of it is CC BY-NC 4.0, and none of it is part of this package.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pooch
lazy import requests

from sep28k.corpus import Corpus, read_corpus
from sep28k.errors import InputError, Sep28kError
from sep28k.io import PathLike, settings

#: The repository, commit, base URL, and SHA-256 by file name of one upstream source.
type _Pins = dict[str, Any]


def read_source_pins() -> _Pins:
    """Return the pins of the label files, which include those of the `transcripts`."""
    return json.loads((settings.METADATA / "sources.json").read_bytes())


def get_source_files(directory: PathLike | None = None) -> dict[str, Path]:
    """Return the verified label files from `directory` or SEP28K_SOURCES, or download them once."""
    pins = read_source_pins()
    directory = directory or settings.get_environment_path("SEP28K_SOURCES")
    if directory is None:
        return _download_files(pins)
    paths = {name: Path(directory).expanduser() / name for name in pins["sha256"]}
    for name, path in paths.items():
        if not path.is_file():
            raise InputError(f"{directory}: has no file {name}. {_describe_offline_setup(pins)}")
        _verify_checksum(path, pins["sha256"][name], pins)
    return paths


def fetch_transcripts() -> Path:
    """Return Sridhar and Wu's verified table from SEP28K_SOURCES, or download it once."""
    pins = read_source_pins()["transcripts"]
    ((name, checksum),) = pins["sha256"].items()
    directory = settings.get_environment_path("SEP28K_SOURCES")
    for path in (directory / name, directory / "transcripts.csv") if directory else ():
        if path.is_file():
            _verify_checksum(path, checksum, pins)
            return path
    return _download_files(pins)[name]


def official_corpus(folder: PathLike | None = None) -> Corpus:
    """Read SEP-28k, followed by FluencyBank as its supplement.

    Args:
        folder: A directory with the upstream CSV files. The default is SEP28K_SOURCES; without
            that, the files are downloaded once into the cache.

    Returns:
        The corpus of 32,321 clips. `clips["supplement"]` marks those of FluencyBank.

    Raises:
        Sep28kError: If a file is missing, cannot be downloaded, or has the wrong checksum.
    """
    paths = get_source_files(folder)
    main = read_corpus(paths["SEP-28k-Extended_clips.csv"], paths["SEP-28k-Extended_episodes.csv"])
    extra = read_corpus(paths["fluencybank_labels.csv"], paths["fluencybank_episodes.csv"])
    return Corpus(
        clips=pd.concat([main.clips, extra.clips.assign(supplement=True)], ignore_index=True),
        episodes=pd.concat([main.episodes, extra.episodes], ignore_index=True),
        inputs=read_source_pins()["sha256"],
        official=True,
        files=tuple(paths.values()),
    )


def _verify_checksum(path: Path, checksum: str, pins: _Pins) -> None:
    """Raise unless `path` is the published file, as is or with the CRLF of a Windows checkout."""
    content = path.read_bytes()
    versions = (content, content.replace(b"\r\n", b"\n"))
    if not any(hashlib.sha256(version).hexdigest() == checksum for version in versions):
        raise InputError(
            f"{path}: its checksum is not that of the published file. "
            f"{_describe_offline_setup(pins)} To use tables of your own, pass --labels."
        )


def _download_files(pins: _Pins) -> dict[str, Path]:
    """Return the pinned files from the cache, downloading those that are missing or damaged."""
    store = pooch.create(
        path=settings.get_cache_root() / "sources" / pins["commit"],
        base_url=pins["base_url"],
        registry=pins["sha256"],
        retry_if_failed=1,
    )
    try:
        return {name: Path(store.fetch(name)) for name in pins["sha256"]}
    except (requests.RequestException, ValueError) as error:
        cause = "wrong checksum" if type(error) is ValueError else type(error).__name__
        raise Sep28kError(
            f"The upstream files could not be downloaded ({cause}). {_describe_offline_setup(pins)}"
        ) from error


def _describe_offline_setup(pins: _Pins) -> str:
    """Return the sentence that says how to supply the files without a download."""
    return (
        f"Copy {', '.join(pins['sha256'])} from {pins['repository']}/tree/{pins['commit']} "
        "into a directory, and name it in SEP28K_SOURCES or --sources."
    )
