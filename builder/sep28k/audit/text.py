"""Present an audit as tables and as text."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from sep28k.audit.findings import Audit, ClusterQuality, CorpusTables, Findings, SharedVoices
from sep28k.io import DisplayTable, format_cell, render_table

_MAX_VOICES, _MAX_PART_COLUMNS, _MAX_ROWS = 8, 10, 50


def as_text(audit: Audit) -> str:
    """Format an audit as `sep28k audit` prints it.

    Args:
        audit: The result of `audit`.

    Returns:
        The tables on the corpus and on the split, followed by the verdict.
    """
    title = "\n".join([f"Audit of {audit['target']} (release {audit['release']})", *audit["notes"]])
    tables = build_corpus_tables(audit["corpus"])
    if "shows" in audit:
        lines = [f"{show}: {findings['verdict']}" for show, findings in audit["shows"].items()]
    else:
        tables |= build_split_tables(audit)
        lines = [f"LEAK: {leak}" for leak in audit["leaks"]] or [audit["verdict"]]
        if audit["passed"] and not audit["acoustic"] and len(audit["splits"]) > 1:
            lines.append("Add --audio to check the voices independently of the labels.")
    return "\n\n".join([title, *map(_render_truncated, tables.values()), "\n".join(lines)])


def build_split_tables(findings: Findings) -> dict[str, DisplayTable]:
    """Return the non-empty tables on one split, by name."""
    return {table.name: table for table in _list_split_tables(findings) if table.rows}


def build_corpus_tables(corpus: CorpusTables) -> dict[str, DisplayTable]:
    """Return the non-empty tables on the whole corpus, by name."""
    published, quality = corpus["published_quality"], corpus["quality"]
    tables = [_build_quality_table("published-quality", "the published clusters", published)]
    if quality != published:
        tables.append(_build_quality_table("quality", "the speaker labels", quality))
    host_rows = [
        [show, *_format_shares(*shares.values())]
        for show, shares in corpus["host_share"].items()
        if any(shares.values())
    ]
    title = "The whole corpus: hosts' share of the clips"
    tables.append(DisplayTable(title, ["show", "published", "ours"], host_rows, name="hosts"))
    rows = [
        [
            name,
            d["speakers"],
            f"{d['top_four_share']:.1%}",
            d["episodes_over_90"],
            d["episodes_over_80"],
        ]
        for name, d in corpus["dominance"].items()
        if d
    ]
    headers = ["labels", "speakers", "top four", "episodes with a voice over 90%", "over 80%"]
    tables.append(DisplayTable("The whole corpus: dominance", headers, rows, name="dominance"))
    return {table.name: table for table in tables if table.rows}


def _list_split_tables(findings: Findings) -> Iterator[DisplayTable]:
    """Yield the tables on the parts' composition and on what they share."""
    parts, acoustic = findings["splits"], findings["acoustic"]
    headers = ["split", "clips", "voices", "largest voice", "its share", "hosts", "audio gone"]
    rows = [
        [
            *(name, part["clips"], part["speakers"] or "unknown", part["largest_voice"]),
            *_format_shares(part["largest_voice_share"], part["host_share"], part["gone_share"]),
        ]
        for name, part in parts.items()
    ]
    yield DisplayTable("Splits", headers, rows, name="splits")
    rows = [[n, *_format_shares(*p["rates"].values(), p["female_share"])] for n, p in parts.items()]
    rows.append(["widest gap", *_format_shares(*findings["balance"].values())])
    yield DisplayTable("Balance", ["split", *findings["balance"]], rows, name="balance")

    sources = {"speaker labels": findings["voice_in_train"]}
    sources |= {"audio": acoustic["in_train"]} if acoustic else {}
    rows = [
        [name, source, n["clips"], n["clips_in_train"], f"{n['clips_in_train'] / n['clips']:.1%}"]
        for source, counts in sources.items()
        for name, n in counts.items()
    ]
    headers = ["split", "voices from", "clips with a voice", "in training", "share"]
    yield DisplayTable("Clips whose voice is in training", headers, rows, 2, name="voice-in-train")

    names = list(parts)[:_MAX_PART_COLUMNS]
    yield _build_shared_table(
        "Voices by the speaker labels", "voice", findings["shared_voices"], names
    )
    yield _build_shared_table(
        "Voices that may be one person", "group", findings["shared_groups"], names
    )
    yield _build_shared_table(
        "Episodes without speakers", "episode", findings["shared_episodes"], names
    )
    if acoustic:
        yield _build_shared_table("Voices by the audio", "cluster", acoustic["all"], names)
    overlaps = findings["shared_audio"]["clips"]
    rows = [[name, *(counts.get(other, 0) for other in names)] for name, counts in overlaps.items()]
    title = "Clips that share audio with a clip of another split"
    yield DisplayTable(
        title, ["clips of", *(f"with {n}" for n in names)], rows, name="shared-audio"
    )


def _build_shared_table(
    title: str, unit: str, shared: SharedVoices, parts: list[str]
) -> DisplayTable:
    """Return the clips by part of the voices, groups or episodes that leak the most."""
    largest = islice(shared["voices"].items(), _MAX_VOICES)
    return DisplayTable(
        f"{title}: {len(shared['voices']):,} in more than one split",
        [unit, *parts],
        [[name, *(counts.get(part, 0) for part in parts)] for name, counts in largest],
        note=f"{shared['clips_outside']:,} of {shared['clips']:,} clips lie outside their "
        f"{unit}'s main split.",
        name=f"shared-{unit}s",
    )


def _build_quality_table(name: str, labels: str, quality: ClusterQuality) -> DisplayTable:
    """Return how many episodes pass each quality criterion, or no rows if that is undefined."""
    rows = [
        [
            *(f"{row['min_silhouette']}, {row['min_variance_ratio']}", row["silhouette"]),
            *(row["variance_ratio"], quality["clusters_above_average"], row["all_three"]),
        ]
        for row in quality["thresholds"]
        if quality["mean_silhouette"] is not None
    ]
    mean = format_cell(quality["mean_silhouette"], ".2f")
    return DisplayTable(
        f"The whole corpus: episodes that pass each criterion by {labels}, of "
        f"{quality['episodes']:,} (mean silhouette {mean})",
        ["thresholds", "silhouette", "variance ratio", "clusters above average", "all three"],
        rows,
        name=name,
    )


def _render_truncated(table: DisplayTable) -> str:
    """Render at most `_MAX_ROWS` rows as text, and say how many are omitted."""
    if (omitted_count := len(table.rows) - _MAX_ROWS) > 0:
        note = f"and {omitted_count:,} more in the JSON"
        table = replace(table, rows=table.rows[:_MAX_ROWS], note=note)
    return render_table(table)


def _format_shares(*shares: float | None) -> list[object]:
    """Format each share as a percentage."""
    return [format_cell(share, ".1%") for share in shares]
