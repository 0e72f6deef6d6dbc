"""What the parts of each config share, and how similar they are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from more_itertools import map_reduce

from sep28k.audit import Findings, audit_split, build_split_tables, get_main_configs
from sep28k.errors import format_truncated_list
from sep28k.io import DisplayTable, format_cell
from sep28k.release import Release
from sep28k.report.blocks import Block, Finding, Section
from sep28k.splits import Split, open_split

#: The summary's sentence for each verdict, which the names of the configs complete.
_VERDICT_SENTENCES = {
    "shared voices": "A voice is in several splits of",
    "shared audio": "Splits share audio or an episode in",
    "shared groups": "Splits share no voice, but voices that may be one person, in",
    "none found": "By this release's labels, there is no leak in",
    "no speaker labels": "Voices could not be checked, for lack of speaker labels, in",
    "not checked": "Leaks could not be checked in",
}


def describe_splits(release: Release, configs: Sequence[str]) -> Iterator[Block]:
    """Yield the audits of `configs`; by default, of all with details of the main ones."""
    detailed = configs or get_main_configs(release)
    splits = {
        config: open_split(config, release=release)
        for config in dict.fromkeys(configs or [*detailed, *release.configs])
        if len(release.configs[config]) > 1
    }
    audits = {config: audit_split(split) for config, split in splits.items()}
    if not audits:
        return
    by_verdict = map_reduce(audits, lambda config: _classify_audit(audits[config]))
    for verdict, sentence in _VERDICT_SENTENCES.items():
        if verdict in by_verdict:
            yield Finding(f"{sentence} {format_truncated_list(by_verdict[verdict], 4)}.")
    yield (
        "Voices are those of this release's speaker labels, so a voice that they miss is not "
        "counted; the audit command can check the audio itself. Clips without a speaker are "
        "checked by episode. Clips of one episode can overlap in time, and so share audio."
    )
    yield DisplayTable(
        "Leaks in each config",
        [
            *("Config", "Verdict", "Splits", "Clips", "Shared voices", "Shared groups"),
            *("Clips outside", "Overlaps", "Label gap"),
        ],
        [_summarize_audit(splits[config], audit) for config, audit in audits.items()],
        key_column_count=2,
        note="A group holds voices that may be one person. Clips outside are not in their voice's "
        "main split. Overlaps are pairs of clips that share audio across splits. The label gap is "
        "the widest difference between splits in a label's rate, in percentage points.",
        name="leakage",
    )
    for config in filter(audits.__contains__, dict.fromkeys(detailed)):
        tables = build_split_tables(audits[config]).items()
        named = [replace(table, name=f"{config}-{key}") for key, table in tables]
        yield Section(f"Audit of {config}", [audits[config]["verdict"], *named])


def _classify_audit(audit: Findings) -> str:
    """Return the key in `_VERDICT_SENTENCES` of the audit's most serious finding."""
    if audit["shared_voices"]["voices"]:
        return "shared voices"
    shared_audio = audit["shared_audio"]
    if shared_audio["pairs"] or shared_audio["repeated"] or audit["shared_episodes"]["voices"]:
        return "shared audio"
    if audit["shared_groups"]["voices"]:
        return "shared groups"
    if not audit["shared_voices"]["clips"]:
        return "no speaker labels"
    return "none found" if audit["passed"] else "not checked"


def _summarize_audit(split: Split, audit: Findings) -> list[object]:
    """Return the overview's cells for one config. A count that could not be made is None."""
    voices, groups = audit["shared_voices"], audit["shared_groups"]
    counts = [len(voices["voices"]), len(groups["voices"]), voices["clips_outside"]]
    gaps = [100.0 * (audit["balance"][label] or 0) for label in split.release.labels.types]
    return [
        split.name,
        _classify_audit(audit),
        len(audit["splits"]),
        sum(part["clips"] for part in audit["splits"].values()),
        *(count if voices["clips"] else None for count in counts),
        audit["shared_audio"]["pairs"] if split.clips["start"].notna().any() else None,
        format_cell(max(gaps, default=None), ".1f"),
    ]
