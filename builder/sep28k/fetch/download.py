"""Download files from one host, with a connection limit, retries and verified resumption."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import tenacity
import urllib3

from sep28k import __version__
from sep28k.errors import Sep28kError
from sep28k.fetch.errors import (
    PROXY_LOGIN,
    EpisodeUnavailableError,
    raise_if_cancelled,
    translate_request_error,
)
from sep28k.fetch.limits import Limits
from sep28k.io import atomic

_HEADERS = {"User-Agent": f"sep28k-speakers/{__version__}", "Accept-Encoding": "identity"}
_TRANSIENT_STATUSES = {408, 416, 425, 429}
#: Hosts occasionally answer 404 for a file that exists.
_ATTEMPTS_FOR_404 = 3
#: A resumed download requests this many bytes again and compares them, because hosts that insert
#: advertisements may keep the ETag.
_OVERLAP_BYTES = 16_384
#: A connection that transfers less than this within the timeout has stalled.
_MIN_PROGRESS_BYTES = 16_384
#: After this many consecutive episodes have failed, each further one gets a single attempt.
_MAX_CONSECUTIVE_FAILURES = 3


class _RetryAfterTooLongError(EpisodeUnavailableError):
    """A transient error that is not retried in this run."""


class _NotFoundError(EpisodeUnavailableError):
    """A permanent error that is nevertheless retried."""


def get_host(url: str) -> str:
    """Return the host and port of an http or https URL, and "" for anything else."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return parts.netloc.rpartition("@")[2].lower() if parts.scheme in ("http", "https") else ""


class Downloader:
    """Downloads from one host for several threads, until `cancelled` is set."""

    def __init__(
        self, limits: Limits, cancelled: threading.Event, on_bytes: Callable[[int], object]
    ) -> None:
        self._limits, self._on_bytes = limits, on_bytes
        self._sleep_or_cancel = partial(raise_if_cancelled, cancelled)
        self._connections = threading.Semaphore(limits.connections)
        self._next_request_time = 0.0
        self._failure_count = 0

    def download_file(self, url: str, file: Path, *, retry: bool = True) -> None:
        """Complete `file`, which may be partly downloaded, or raise `EpisodeUnavailableError`."""
        if not get_host(url):
            raise EpisodeUnavailableError("the URL is not an http or https URL")
        is_host_up = self._failure_count < _MAX_CONSECUTIVE_FAILURES
        attempts = self._limits.attempts if retry and is_host_up else 1
        largest_size, retries_for_404 = _get_file_size(file), min(_ATTEMPTS_FOR_404, attempts) - 1

        def has_progressed() -> bool:
            return _get_file_size(file) >= largest_size + _MIN_PROGRESS_BYTES

        def should_retry(error: BaseException) -> bool:
            is_transient = type(error) is EpisodeUnavailableError and error.transient
            return is_transient and not has_progressed()

        with self._connections:
            while True:
                retrying = tenacity.Retrying(
                    retry=tenacity.retry_if_exception(should_retry),
                    stop=tenacity.stop_after_attempt(attempts),
                    wait=tenacity.wait_exponential(self._limits.backoff, max=60)
                    + tenacity.wait_random(0, self._limits.backoff),
                    sleep=self._sleep_or_cancel,
                    reraise=True,
                )
                try:
                    retrying(self._send_request, url, file)
                except EpisodeUnavailableError as error:
                    if error.transient and has_progressed():
                        largest_size, attempts = _get_file_size(file), self._limits.attempts
                    elif isinstance(error, _NotFoundError) and retries_for_404:
                        retries_for_404 -= 1
                        self._sleep_or_cancel(self._limits.backoff)
                    else:
                        self._failure_count = self._failure_count + 1 if error.transient else 0
                        raise
                else:
                    self._failure_count = 0
                    return

    def _send_request(self, url: str, file: Path) -> None:
        """Request the rest of `file` once, after any `Retry-After` of the host."""
        while (delay := self._next_request_time - time.monotonic()) > 0:
            if delay > self._limits.max_wait:
                raise _RetryAfterTooLongError("the host asks to retry later", transient=True)
            self._sleep_or_cancel(delay)
        self._sleep_or_cancel(0)
        offset = max(_get_file_size(file) - _OVERLAP_BYTES, 0)
        try:
            with requests.get(
                url,
                headers=_HEADERS | ({"Range": f"bytes={offset}-"} if offset else {}),
                stream=True,
                timeout=self._limits.timeout,
                hooks={"response": _skip_redirect_body},
            ) as response:
                self._check_status(response, file)
                self._write_body(response, file, offset if response.status_code == 206 else 0)
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            raise translate_request_error(error) from error
        except OSError as error:
            if "CA certificate bundle" not in str(error):  # requests has no class for this error.
                raise
            raise Sep28kError(
                f"{error}. Correct or unset REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE."
            ) from error

    def _check_status(self, response: requests.Response, file: Path) -> None:
        """Raise unless the response has the file's content."""
        status = response.status_code
        if status in (200, 206):
            return
        if status == 407:
            raise Sep28kError(PROXY_LOGIN)
        if status == 404:
            raise _NotFoundError("HTTP 404")
        if status == 416:  # The remote file has shrunk since the last attempt.
            file.unlink(missing_ok=True)
        transient = status in _TRANSIENT_STATUSES or status >= 500
        if transient:
            retry_time = time.monotonic() + _parse_retry_after(response)
            self._next_request_time = max(self._next_request_time, retry_time)
        raise EpisodeUnavailableError(f"HTTP {status}", transient=transient)

    def _write_body(self, response: requests.Response, file: Path, offset: int) -> None:
        """Write the body at `offset`, unless it belongs to another version of the file."""
        total_size = _parse_total_size(response)
        self._check_size(total_size or 0)
        chunks = self._read_chunks(response)
        version = [total_size, response.headers.get("ETag")]
        version_file = file.with_suffix(".version")
        head = b""
        while len(head) < _OVERLAP_BYTES and (chunk := next(chunks, b"")):
            head += chunk
        if offset:
            with file.open("rb") as partial_file:
                partial_file.seek(offset)
                is_same = partial_file.read() == head[:_OVERLAP_BYTES]
            previous = json.loads(version_file.read_bytes()) if version_file.exists() else []
            pairs = zip(previous, version, strict=False)
            if not is_same or any(old and new and old != new for old, new in pairs):
                file.unlink()
                raise EpisodeUnavailableError("the file changed on the host", transient=True)
        elif head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise EpisodeUnavailableError("the URL returns a web page, such as a login page")
        else:
            file.unlink(missing_ok=True)
            atomic.write_text(version_file, json.dumps(version))

        with file.open("r+b" if offset else "wb") as output:
            output.seek(offset)
            for chunk in chain([head], chunks):
                self._check_size(output.tell() + len(chunk))
                output.write(chunk)
            if total_size and output.tell() < total_size:
                raise EpisodeUnavailableError("the download was interrupted", transient=True)

    def _read_chunks(self, response: requests.Response) -> Iterator[bytes]:
        """Yield the body as it arrives, and raise if it arrives too slowly."""
        progress_time, byte_count = time.monotonic(), 0
        while chunk := response.raw.read1(1 << 18, decode_content=True):
            self._sleep_or_cancel(0)
            self._on_bytes(len(chunk))
            yield chunk
            byte_count += len(chunk)
            if byte_count >= _MIN_PROGRESS_BYTES:
                progress_time, byte_count = time.monotonic(), 0
            elif time.monotonic() - progress_time > self._limits.timeout:
                raise EpisodeUnavailableError("the connection timed out", transient=True)

    def _check_size(self, size: int) -> None:
        """Raise if `size` exceeds `Limits.max_bytes`."""
        if size > self._limits.max_bytes:
            limit = self._limits.max_bytes / 1e6
            raise EpisodeUnavailableError(f"the file is larger than the limit of {limit:,g} MB")


def _get_file_size(file: Path) -> int:
    """Return the file's size, or 0 if it does not exist."""
    return file.stat().st_size if file.exists() else 0


def _skip_redirect_body(response: requests.Response, **_: Any) -> None:
    """Close a redirect, whose body requests would read into memory whatever its size."""
    if response.is_redirect:
        response.close()


def _parse_retry_after(response: requests.Response) -> float:
    """Return the `Retry-After` header in seconds, or 0 if it is absent or invalid."""
    try:
        return urllib3.Retry().get_retry_after(response.raw) or 0
    except urllib3.exceptions.InvalidHeader:
        return 0


def _parse_total_size(response: requests.Response) -> int | None:
    """Return the size of the whole remote file, if the headers state it."""
    if response.headers.get("Content-Encoding", "identity") != "identity":
        return None
    header = "Content-Range" if response.status_code == 206 else "Content-Length"
    number = re.search(r"(?:^|/)(\d{1,18})$", response.headers.get(header, ""))
    return int(number[1]) if number else None
