"""The `audio` argument: one or several directories, and whether to align their clips."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sep28k.errors import InputError


@dataclass(frozen=True)
class AudioFolder(os.PathLike[str]):
    """Directories of clips or whole episodes, accepted as any function's `audio` argument.

    Attributes:
        path: A directory, or a list of directories that are searched together.
        align: If False, episodes are cut at their given offsets and no clip is excluded as
            misaligned. Use it for denoised copies, or to match an older paper.

    Example:
        `sep28k.load("sep28k_e", audio=AudioFolder(["denoised", "extra"], align=False))`
    """

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    align: bool = True

    @property
    def directories(self) -> tuple[Path, ...]:
        """Each directory once, with `~` expanded."""
        paths = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        return tuple(dict.fromkeys(Path(path).expanduser() for path in paths))

    def __fspath__(self) -> str:
        if len(self.directories) != 1:
            raise TypeError(f"Expected one audio directory, not {self}.")
        return os.fspath(self.directories[0])

    def __str__(self) -> str:
        return ", ".join(map(str, self.directories))


type AudioLike = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def resolve_audio(audio: AudioLike, *, align: bool = True) -> AudioFolder:
    """Return `audio` as one `AudioFolder`, aligned unless `audio` or `align` turns that off."""
    items = [audio] if isinstance(audio, str | os.PathLike) else audio
    is_list = isinstance(items, Sequence) and len(items) > 0
    if not (is_list and all(isinstance(item, str | os.PathLike) for item in items)):
        raise InputError(f"audio must be a directory or a list of directories, not {audio!r}.")
    sources = [item if isinstance(item, AudioFolder) else AudioFolder(item) for item in items]
    if len({source.align and align for source in sources}) > 1:
        raise InputError(
            "All audio directories must have the same align setting. "
            "Pass AudioFolder([A, B], align=False) to turn alignment off."
        )
    directories = tuple(directory for source in sources for directory in source.directories)
    path = directories[0] if len(directories) == 1 else directories
    return AudioFolder(path, sources[0].align and align)
