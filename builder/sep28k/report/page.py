"""Assemble and write the report."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path

from more_itertools import always_iterable

from sep28k import __version__
from sep28k.audit import build_corpus_tables, describe_corpus
from sep28k.errors import InputError
from sep28k.evaluation import (
    Comparison,
    Result,
    as_text,
    format_experiment_name,
    get_system_name,
    read_result,
)
from sep28k.io import (
    DisplayTable,
    PathLike,
    render_page,
    render_table,
    settings,
    validate_output_directory,
    validate_output_path,
)
from sep28k.release import RELEASE_TITLES, Release, ReleaseLike, open_release
from sep28k.report.blocks import Block, Chart, Section, apply_chart_style
from sep28k.report.overfitting import describe_overfitting
from sep28k.report.quality import describe_cluster_quality
from sep28k.report.results import (
    describe_each_result,
    describe_verdicts,
    plot_groups,
    summarize_results,
)
from sep28k.report.speakers import describe_dominance, describe_host_flags
from sep28k.report.splits import describe_splits
from sep28k.splits import resolve_config_names

MAX_RESULT_COUNT = 200


def write_report(
    release: ReleaseLike,
    out: PathLike,
    results: PathLike | Iterable[PathLike] | None = None,
    *,
    configs: Sequence[str] = (),
    parts: PathLike | None = None,
    overwrite: bool = False,
) -> None:
    """Write an HTML report that needs no other file, no script and no network.

    Args:
        release: A release or its directory; None means the official release.
        out: The HTML file to write.
        results: Up to 200 JSON files of results or comparisons, or directories of them. None
            means the shipped results for the official release, and none for any other.
        configs: The configs to audit. By default all are.
        parts: A directory that also gets each table as Markdown and LaTeX, and each chart as
            SVG and PNG.
        overwrite: Whether `out` and existing files in `parts` may be replaced.

    Raises:
        InputError: If an output may not be written, a config is unknown, or a file in `results`
            is not a result. Nothing is written then.
    """
    release = open_release(release)
    if results is None and release.manifest["kind"] == "official":
        results = settings.METADATA / "results"
    files = _list_result_files(always_iterable(results))
    inputs = [release.directory, *files]
    page = validate_output_path(out, overwrite=overwrite, inputs=inputs)
    directory = parts and validate_output_directory(
        parts, overwrite=overwrite, inputs=[page, *inputs]
    )
    stored = [*map(_read_valid_result, files)]
    names = [name for config in configs for name in resolve_config_names(release, config).values()]

    with apply_chart_style():
        sections = _build_sections(release, names, stored)
        blocks = [block for section in sections for block in section.walk_blocks()]
        charts = [block for block in blocks if isinstance(block, Chart)]
        svgs = {chart.name: chart.render_image("svg") for chart in charts}
        if directory:
            tables = [block for block in blocks if isinstance(block, DisplayTable)]
            directory.write_files(
                {f"{name}.svg": svg for name, svg in svgs.items()}
                | {f"{chart.name}.png": chart.render_image("png") for chart in charts}
                | {f"{table.slug}.md": render_table(table, "markdown") + "\n" for table in tables}
                | {f"{table.slug}.tex": render_table(table, "latex") + "\n" for table in tables}
            )
    html = render_page(
        "sep28k.report",
        "report.html.jinja",
        title=RELEASE_TITLES[release.manifest["kind"]],
        package_version=__version__,
        release=release,
        sections=sections,
        images={name: base64.b64encode(svg).decode() for name, svg in svgs.items()},
        render_table=render_table,
    )
    page.write(html)


def _build_sections(
    release: Release, configs: Sequence[str], stored: Sequence[Result | Comparison]
) -> list[Section]:
    """Return the report's non-empty sections."""
    results = [each for each in stored if each["format"] == "sep28k-result"]
    results.sort(key=lambda result: (format_experiment_name(result), get_system_name(result)))
    comparisons = [each for each in stored if each["format"] == "sep28k-comparison"]
    clips = release.read_main_clips()
    tables = build_corpus_tables(describe_corpus(clips)).values()
    quality_tables = [table for table in tables if "quality" in table.name]
    hint = [] if stored else ["There are no results. Pass result files to --results."]
    contents: dict[str, list[Block]] = {
        "Speakers": [*describe_dominance(clips), *(t for t in tables if t not in quality_tables)],
        "Host flags": [*describe_host_flags(clips)],
        "Cluster quality": [*describe_cluster_quality(release, clips), *quality_tables],
        "Leakage and balance": [*describe_splits(release, configs)],
        "Results": [
            *hint,
            *summarize_results(results, release.default_config),
            *describe_verdicts([*results, *comparisons]),
        ],
        "Comparisons": [*describe_each_result(comparisons, "comparison")],
        "Results by group": [*plot_groups(results)],
        "Overfitting": [*describe_overfitting(results)],
        "Each result": [*describe_each_result(results, "result")],
    }
    return [Section(title, blocks) for title, blocks in contents.items() if blocks]


def _list_result_files(paths: Iterable[PathLike]) -> list[Path]:
    """Expand directories to their JSON files, without duplicates."""
    files: list[Path] = []
    for path in (Path(path).expanduser() for path in paths):
        files += sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]
    if len(files) > MAX_RESULT_COUNT:
        raise InputError(f"{len(files):,} result files exceed the limit of {MAX_RESULT_COUNT}.")
    return list(dict.fromkeys(files))


def _read_valid_result(path: Path) -> Result | Comparison:
    """Read a result or comparison, and check that it has every value that the report shows."""
    result = read_result(path)
    try:
        as_text(result, verbose=True)
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration) as error:
        raise InputError(f"{path}: this result is damaged ({error!r}).") from error
    return result
