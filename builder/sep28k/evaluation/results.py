"""The contents of a result, and its file. All values are plain JSON, with None for undefined."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from sep28k.audit import Verdict
from sep28k.corpus import MAJORITY_VOTES
from sep28k.errors import InputError
from sep28k.io import Output, PathLike, validate_output_path

RESULT_FORMAT = "sep28k-result"
COMPARISON_FORMAT = "sep28k-comparison"
RESULT_VERSION = 1
MAX_RESULT_BYTES = 200_000_000

#: The scores of one set of clips, under the keys that `Result` has for all clips.
type Scores = dict[str, Any]


class Header(TypedDict):
    """What was scored. `test` names the split of the test clips, if it is not `config`."""

    version: int
    package: str
    config: str
    protocol: str
    task: str
    min_votes: int
    clips: int
    speakers: int | None
    effective_speakers: float | None
    coverage: dict[str, Any]
    clips_sha256: str
    resamples: int
    notes: list[str]
    release: NotRequired[str]
    filters: NotRequired[dict[str, Any]]
    left_out: NotRequired[int]
    test: NotRequired[dict[str, str]]
    audit: NotRequired[Verdict]


class Result(Header):
    """The scores of one system on a split, as `--json` writes them. None means undefined.

    Attributes:
        coverage: The numbers of `scored` and `total` test clips, and their `share`.
        macro_f1: With `_interval` and `_chance` beside it. A class task also has `accuracy` and
            `uar` (unweighted average recall) in that form, and `confusion[true][predicted]`.
        labels: Each label's `f1`, `precision`, `recall` and `average_precision` with intervals;
            its `positives`, `error`, `sse`, `g2`, `pc`, `kappa` and `rater_f1`; and `chance`.
        unanimous: F1 on the clips whose raters all agree.
        shows: Each show's scores, under the same keys. `folds` has each fold's.
        by: For each column, the scores of its `groups`, their `gaps`, and an `ungrouped` count.
        seeds: The `mean`, `std` and `count` of each score over seeds; `fold_mean` is over folds.
        thresholds: `how` they were chosen, and their `values`.
        missing: The test clips without a prediction. `unknown` lists the names of no clip.
    """

    format: Literal["sep28k-result"]
    macro_f1: float | None
    macro_f1_interval: list[float] | None
    macro_f1_chance: float | None
    labels: dict[str, dict[str, Any]]
    shows: dict[str, Scores]
    folds: dict[str, Scores]
    thresholds: dict[str, Any]
    unanimous: NotRequired[dict[str, Any]]
    by: NotRequired[dict[str, Any]]
    seeds: NotRequired[dict[str, Any]]
    fold_mean: NotRequired[dict[str, Any]]
    model: NotRequired[str]
    name: NotRequired[str | None]
    seed: NotRequired[int]
    encoder: NotRequired[str | None]
    model_settings: NotRequired[dict[str, Any]]
    bounds: NotRequired[dict[str, Any]]
    accuracy: NotRequired[float]
    accuracy_interval: NotRequired[list[float] | None]
    accuracy_chance: NotRequired[float]
    uar: NotRequired[float]
    uar_interval: NotRequired[list[float] | None]
    uar_chance: NotRequired[float]
    confusion: NotRequired[dict[str, dict[str, int]]]
    missing: NotRequired[list[str]]
    unknown: NotRequired[list[str]]
    column: NotRequired[str]
    audio: NotRequired[str]
    inputs_sha256: NotRequired[str]


class Comparison(Header):
    """Several systems on the same clips. `difference` is the last system minus the first.

    A difference has the `second` system's scores minus the `first`'s, each with `_interval` and
    `_p`. Macro F1 and `uar` are compared on `macro_labels`, which have a positive on both sides.
    """

    format: Literal["sep28k-comparison"]
    systems: list[Scores]
    differences: list[dict[str, Any]]
    difference: dict[str, Any]


def write_result(
    path: PathLike | Output, result: Mapping[str, Any], *, overwrite: bool = False
) -> None:
    """Write a result or a comparison as JSON.

    Args:
        path: The file to write, or `-` for standard output.
        result: The result.
        overwrite: Whether an existing file may be replaced.

    Raises:
        InputError: If the file exists and `overwrite` is false, or it cannot be written.
    """
    validate_output_path(path, overwrite=overwrite, allow_stdout=True).write_json(result)


def read_result(path: PathLike) -> Result | Comparison:
    """Read a result that this or an earlier version of the package wrote.

    Args:
        path: A file from `--json` or `write_result`, of at most 200 MB.

    Returns:
        A result or a comparison, as its `format` says. Earlier files lack some keys.

    Raises:
        InputError: If the file cannot be read, is no result, or is of a newer format.
    """
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_RESULT_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_RESULT_BYTES // 10**6} MB.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    try:
        result = json.loads(content)
        is_result = result["format"] in (RESULT_FORMAT, COMPARISON_FORMAT)
        is_newer = result["version"] > RESULT_VERSION
    except ValueError, KeyError, TypeError, RecursionError:
        is_result = is_newer = False
    if not is_result:
        raise InputError(f"{path}: not a result of `sep28k baseline` or `sep28k score`.")
    if is_newer:
        raise InputError(f"{path}: written by a newer sep28k-speakers; upgrade to open it.")
    result.setdefault("task", "types")
    result.setdefault("min_votes", MAJORITY_VOTES)
    return result
