"""Assemble and write the review page."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd
from more_itertools import always_iterable

from sep28k.audio import AudioLike, find_audio, resolve_audio
from sep28k.errors import InputError
from sep28k.io import PathLike, TableLike, render_page, validate_output_path
from sep28k.release import RELEASE_TITLES, ReleaseLike
from sep28k.review.content import build_content
from sep28k.review.playback import build_audio_urls
from sep28k.splits import SplitLike, open_splits
lazy from sep28k.evaluation import find_errors

#: The page takes about 90 bytes per clip, and a browser loads all of it at once.
MAX_CLIP_COUNT = 500_000

#: The scripts are concatenated in this order.
_SCRIPT_NAMES = (
    *("content", "components", "navigation", "player", "csv", "decisions", "corrections"),
    *("voices", "editing", "hosts_view", "voices_view", "queue_view", "decisions_view"),
    *("errors_view", "blind_view", "main"),
)


@dataclass(frozen=True)
class Review:
    """A summary of a written review page.

    Attributes:
        path: The page's path.
        clips: The number of clips that it can play.
        voices: The number of voices among those clips.
        queued: The number of clips in its queue of likely errors in the speaker labels.
        errors: The number of the system's errors that it can play.
    """

    path: Path
    clips: int
    voices: int
    queued: int
    errors: int


def write_review(
    audio: AudioLike,
    out: PathLike,
    split: SplitLike = None,
    *,
    release: ReleaseLike = None,
    column: str | None = None,
    predictions: TableLike | None = None,
    part: str = "test",
    overwrite: bool = False,
    **scoring_options: Any,
) -> Review:
    """Write an HTML page that plays local audio files, and needs no server or network.

    Args:
        audio: A directory of clips or whole episodes, or a list of directories.
        out: The HTML file to write.
        split: A config's name or a split file; None means the release's default config. The
            page's queue begins with the label errors that would cause a leak in this split.
        release: A release or its directory; None means the official release.
        column: The column of parts in a split file.
        predictions: One system's predictions for `split`. The page then plays its errors too.
        part: The part that `predictions` are scored on, `test` or `validation`.
        overwrite: Whether an existing `out` may be replaced.
        **scoring_options: Further arguments of `sep28k.evaluation.find_errors`, such as `task`,
            `threshold`, `tune_on` and `filters`.

    Returns:
        The page's path, and the counts of what it can play.

    Raises:
        InputError: If `out` may not be written, no clip has audio, there is nothing to review,
            or the release has more than 500,000 clips.
    """
    if predictions is None and (scoring_options or part != "test"):
        names = ", ".join(scoring_options) or "part"
        raise InputError(f"Options for scoring ({names}) need --predictions (predictions=).")
    splits = list(open_splits(split, release=release, column=column).values())
    if len(splits) > 1 and predictions is None:
        raise InputError(f"{split} has a split for each show; name one, such as {splits[0].name}.")
    release = splits[0].release
    inputs = [release.directory, *splits[0].files, predictions, scoring_options.get("clips")]
    inputs += always_iterable(scoring_options.get("tune_on"))
    output = validate_output_path(out, overwrite=overwrite, inputs=inputs)
    path = Path(out).expanduser()
    if release.directory.resolve() in path.resolve().parents:
        raise InputError(f"{path}: this is inside the release; choose another directory.")
    clips = release.clips()
    if len(clips) > MAX_CLIP_COUNT:
        raise InputError(f"{len(clips):,} clips exceed the page's limit of {MAX_CLIP_COUNT:,}.")

    errors = pd.DataFrame({"clip_id": []})
    if predictions is not None:
        options = {"release": release, "column": column, "split": part, **scoring_options}
        errors = find_errors(split or splits[0].name, predictions, **options)
    shown = clips[clips["speaker"].notna() | clips["clip_id"].isin(errors["clip_id"])]
    if shown.empty:
        raise InputError(
            f"{release.directory}: there are no speaker labels or prediction errors to review. "
            "`sep28k speakers` makes labels, and `sep28k build --speakers` adds them."
        )
    usable = find_audio(resolve_audio(audio), shown).require_usable()
    directory_urls, audio_files = build_audio_urls(usable, path)
    content = build_content(splits[0], clips, audio_files, errors)

    templates = files("sep28k.review") / "templates"
    style = (templates / "review.css").read_text(encoding="utf-8")
    sources = ((templates / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPT_NAMES)
    script = "\n".join(['"use strict";', *sources])
    is_file = isinstance(predictions, str | Path)
    html = render_page(
        "sep28k.review",
        "review.html.jinja",
        title=RELEASE_TITLES[release.manifest["kind"]],
        release=release,
        split_name=splits[0].name,
        has_speakers=shown["speaker"].notna().any(),
        system_name=predictions is not None and (Path(predictions).name if is_file else "a system"),
        content=content | {"directoryUrls": directory_urls, "pageUrl": path.absolute().as_uri()},
        style=style,
        script=script,
        style_hash=_compute_csp_hash(style),
        script_hash=_compute_csp_hash(script),
    )
    output.write(html)
    voice_count = shown["speaker"][shown["clip_id"].isin(usable["clip_id"])].nunique()
    error_count = sum(len(group["errors"]) for group in content["errorGroups"])
    return Review(path, len(usable), voice_count, len(content["queue"]), error_count)


def _compute_csp_hash(source: str) -> str:
    """Return the hash by which the Content-Security-Policy allows an inline script or style."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
