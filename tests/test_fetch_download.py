import gzip
import os
import random
import socket
import threading
import time
from dataclasses import replace
from email.utils import formatdate
from importlib.util import find_spec

import pytest
from hypothesis import given, settings, strategies as st

from podcast_host import PodcastHost
from sep28k.errors import Sep28kError
from sep28k.fetch import Limits
from sep28k.fetch.download import Downloader
from sep28k.fetch.errors import EpisodeUnavailableError

CONTENT = b"ID3" + random.Random(0).randbytes(300_000)
FAST_LIMITS = Limits(timeout=10, attempts=3, backoff=0.001)


@pytest.fixture
def host():
    with PodcastHost() as server:
        yield server


def make_downloader(**limits):
    return Downloader(replace(FAST_LIMITS, **limits), threading.Event(), lambda _: None)


@pytest.mark.parametrize(
    "faults",
    [
        [{"status": 500}, {"status": 503, "headers": {"Retry-After": "soon"}}, {}],
        [{"drop": 100_000, "no_range": True}, {"no_range": True}],
        [{"drop": 100_000}, {"max_range": 60_000}],
        [{"drop": 100}, {}],
        [{"status": 404}, {"status": 404}, {}],
        [{"no_length": True}],
        [{"body": gzip.compress(CONTENT), "headers": {"Content-Encoding": "gzip"}}],
    ],
)
def test_transient_errors_are_retried_until_the_file_is_complete(faults, host, tmp_path):
    make_downloader().download_file(host.add_file("/a", CONTENT, *faults), tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == CONTENT


@pytest.mark.parametrize("fault", ["drop", "stall", "trickle"])
def test_an_interrupted_download_is_resumed_while_it_makes_progress(fault, host, tmp_path):
    url = host.add_file("/a", CONTENT, {fault: 90_000})
    make_downloader(attempts=1, timeout=0.6).download_file(url, tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == CONTENT
    assert len(host.requests["/a"]) == 4
    assert host.sent_bytes < 1.2 * len(CONTENT)


@pytest.mark.parametrize(
    "old_version", [b"ID3advert" + CONTENT, CONTENT * 3, CONTENT[::-1]], ids=len
)
def test_two_versions_of_a_file_are_never_spliced(old_version, host, tmp_path):
    url = host.add_file("/a", CONTENT, {"body": old_version, "drop": len(old_version) // 2}, {})
    make_downloader().download_file(url, tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == CONTENT


@pytest.mark.parametrize(("tags", "extra_bytes"), [("ab", b""), ("aa", b"outro")])
def test_a_changed_etag_or_length_restarts_the_download(tags, extra_bytes, host, tmp_path):
    first = {"body": CONTENT[::-1][:100] + CONTENT[100:] + extra_bytes, "drop": 200_000}
    old_headers, new_headers = ({"headers": {"ETag": tag}} for tag in tags)
    make_downloader().download_file(
        host.add_file("/a", CONTENT, first | old_headers, new_headers), tmp_path / "a"
    )
    assert (tmp_path / "a").read_bytes() == CONTENT


@pytest.fixture
def clean_proxy_environment(monkeypatch):
    for name in [*os.environ]:
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("variable", "value", "scheme", "cause"),
    [
        ("ALL_PROXY", "socks5://{}", "http", r"requests\[socks\]"),
        ("HTTP_PROXY", "http://{}", "http", "proxy requires a login"),
        ("HTTPS_PROXY", "http://{}", "https", "proxy requires a login"),
        ("REQUESTS_CA_BUNDLE", "absent.pem", "https", "absent.pem.*REQUESTS_CA_BUNDLE"),
    ],
)
def test_a_local_configuration_error_is_not_reported_as_an_unavailable_episode(
    variable, value, scheme, cause, host, clean_proxy_environment, monkeypatch, tmp_path
):
    if "socks" in value and find_spec("socks"):
        pytest.skip("needs a machine without PySocks")
    address = f"127.0.0.1:{host.server_port}"
    monkeypatch.setenv(variable, value.format(address))
    host.add_file(f"http://{address}/a", b"", {"status": 407})
    with pytest.raises(Sep28kError, match=cause) as raised:
        make_downloader().download_file(f"{scheme}://{address}/a", tmp_path / "a")
    assert not isinstance(raised.value, EpisodeUnavailableError)


@settings(max_examples=25)
@given(
    st.lists(
        st.fixed_dictionaries({"drop": st.integers(1, 310_000), "no_range": st.booleans()}),
        max_size=5,
    )
)
def test_any_sequence_of_broken_connections_gives_the_same_bytes(tmp_path_factory, faults):
    file = tmp_path_factory.mktemp("download") / "a"
    with PodcastHost() as host:
        make_downloader(attempts=6).download_file(host.add_file("/a", CONTENT, *faults, {}), file)
    assert file.read_bytes() == CONTENT


def test_redirects_are_followed_with_the_range(host, tmp_path):
    target = host.add_file("/cdn", CONTENT, {"drop": 200_000}, {})
    url = host.add_file(
        "/a", b"", {"status": 302, "headers": {"Location": target}, "body": b"moved"}
    )
    make_downloader().download_file(url, tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == CONTENT
    assert host.requests["/cdn"][1][1].startswith("bytes=1")


@pytest.mark.parametrize(
    ("fault", "cause", "request_count", "transient"),
    [
        ({"status": 404}, "HTTP 404", 3, False),
        ({"status": 500}, "HTTP 500", 3, True),
        ({"status": 302, "headers": {"Location": "/a"}}, "redirect loop", 31, False),
        ({"status": 302, "headers": {"Location": "file:///a.mp3"}}, "not http", 1, False),
        ({"body": b"\n<!DOCTYPE html><title>Log in</title>"}, "login page", 1, False),
        ({"drop": 100_000, "no_range": True}, "interrupted", 4, True),
        ({"stall": 10}, "timed out", 3, True),
        ({"status": 429, "headers": {"Retry-After": "7200"}}, "retry later", 1, True),
    ],
)
def test_persistent_errors_are_raised_with_their_cause(
    fault, cause, request_count, transient, host, tmp_path
):
    with pytest.raises(EpisodeUnavailableError, match=cause) as raised:
        downloader = make_downloader(timeout=0.3) if "stall" in fault else make_downloader()
        downloader.download_file(host.add_file("/a", CONTENT, fault), tmp_path / "a")
    assert (len(host.requests["/a"]), raised.value.transient) == (request_count, transient)


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_delays_every_download_from_the_host(as_date, host, tmp_path):
    start_time = time.monotonic()
    retry_after = formatdate(time.time() + 2, usegmt=True) if as_date else "1"
    first = host.add_file("/a", CONTENT, {"status": 429, "headers": {"Retry-After": retry_after}})
    downloader = make_downloader(attempts=1)
    with pytest.raises(EpisodeUnavailableError, match="429"):
        downloader.download_file(first, tmp_path / "a")
    downloader.download_file(host.add_file("/b", CONTENT), tmp_path / "b")
    assert host.requests["/b"][0][0] - start_time > 0.99


def test_a_host_gets_one_attempt_per_episode_after_three_failures(host, tmp_path):
    downloader = make_downloader()
    for name in "abcde":
        with pytest.raises(EpisodeUnavailableError):
            downloader.download_file(
                host.add_file(f"/{name}", b"", {"status": 522}), tmp_path / name
            )
    assert [len(host.requests[f"/{name}"]) for name in "abcde"] == [3, 3, 3, 1, 1]


def test_a_closed_port_is_a_transient_error(tmp_path):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        with pytest.raises(EpisodeUnavailableError, match="no connection") as raised:
            make_downloader().download_file(
                f"http://127.0.0.1:{closed_socket.getsockname()[1]}/a", tmp_path / "a"
            )
    assert raised.value.transient


@pytest.mark.parametrize("fault", [{}, {"no_length": True}])
def test_the_size_limit_holds_with_or_without_a_stated_length(fault, host, tmp_path):
    with pytest.raises(EpisodeUnavailableError, match=r"limit of 0\.1 MB"):
        make_downloader(max_bytes=100_000).download_file(
            host.add_file("/a", CONTENT, fault), tmp_path / "a"
        )
    assert sum(path.stat().st_size for path in tmp_path.glob("a")) <= 100_000


def test_only_http_urls_are_opened(tmp_path):
    (tmp_path / "own.mp3").write_bytes(CONTENT)
    for url in ((tmp_path / "own.mp3").as_uri(), str(tmp_path / "own.mp3"), "http://[", "http:"):
        with pytest.raises(EpisodeUnavailableError, match="not an http"):
            make_downloader().download_file(url, tmp_path / "a")
    assert not (tmp_path / "a").exists()
