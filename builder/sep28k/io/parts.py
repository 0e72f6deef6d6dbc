"""The names of a split's parts, in cells and in the names of files."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

#: The usual names of each part.
_ALIASES = {
    "train": ("train", "training", "trn"),
    "validation": ("validation", "valid", "val", "dev", "devel", "dvel", "development"),
    "test": ("test", "testing", "tst"),
}
_PARTS = {alias: part for part, aliases in _ALIASES.items() for alias in aliases}
#: These mean `test` only in a split that has a validation part and no other test part.
_EVALUATION_NAMES = ("eval", "evaluation")


def parse_part_name(name: str) -> str | None:
    """Return `train`, `validation`, `test` or `fold_N` if `name` is an alias of one."""
    key = re.sub(r"[\W_]", "", name.casefold())
    fold = re.fullmatch(r"fold0*([0-9]+)", key)
    return f"fold_{fold[1]}" if fold else _PARTS.get(key)


def normalize_part_names(names: Iterable[str]) -> dict[str, str]:
    """Map the parts of one split to standard names. A number is a fold; parts never merge."""
    parts = {name: parse_part_name("fold" * name.isdigit() + name) or name for name in names}
    if "test" not in parts.values() and "validation" in parts.values():
        parts |= {name: "test" for name in parts if name.casefold() in _EVALUATION_NAMES}
    counts = Counter(parts.values())
    return {name: part if counts[part] == 1 else name for name, part in parts.items()}


def find_part_word(file: Path) -> str | None:
    """Return the word for a part in a file's name, or else in its directory's name."""
    for name in (file.name, file.parent.name):
        spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
        words = re.findall(r"fold[-_ ]?[0-9]+|[a-z]+", spaced)
        if parts := [word for word in words if parse_part_name(word) or word in _EVALUATION_NAMES]:
            return parts[-1]
    return None
