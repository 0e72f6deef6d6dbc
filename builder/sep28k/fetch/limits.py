"""The limits of a download."""

from dataclasses import dataclass

from sep28k.errors import InputError


@dataclass(frozen=True)
class Limits:
    """How `fetch` treats hosts. A value outside its range raises `InputError`.

    Attributes:
        connections: Simultaneous connections per host, 1 to 16.
        timeout: Seconds after which a connection has stalled, at most 3600.
        attempts: Consecutive attempts without progress after which an episode fails.
        backoff: Seconds before the first retry; the delay doubles with each further one.
        max_wait: The longest `Retry-After` that is waited for, in seconds.
        max_bytes: The largest file that is downloaded.
    """

    connections: int = 4
    timeout: float = 30
    attempts: int = 5
    backoff: float = 1
    max_wait: float = 600
    max_bytes: int = 2_000_000_000

    def __post_init__(self) -> None:
        if not 1 <= self.connections <= 16:
            raise InputError(f"connections must be 1 to 16, not {self.connections}.")
        if not 0 < self.timeout <= 3600:
            raise InputError(f"timeout must be above 0 and at most 3600 s, not {self.timeout}.")
        if self.attempts < 1:
            raise InputError(f"attempts must be at least 1, not {self.attempts}.")
