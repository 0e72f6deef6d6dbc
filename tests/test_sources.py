import functools
import hashlib
import http.server
import shutil
import threading

import pytest

from sep28k import sources
from sep28k.errors import Sep28kError


@pytest.fixture
def upstream_server(tmp_path, monkeypatch, fresh_home):
    """A loopback server that replaces the pinned repository."""
    (directory := tmp_path / "served").mkdir()
    (directory / "a.csv").write_bytes(b"x,y\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    pins = sources.read_source_pins() | {
        "base_url": f"http://127.0.0.1:{server.server_port}/",
        "sha256": {"a.csv": hashlib.sha256(b"x,y\n").hexdigest()},
    }
    pins["transcripts"] = pins | {"sha256": {"words.csv": hashlib.sha256(b"w\r\n").hexdigest()}}
    monkeypatch.setattr(sources, "read_source_pins", lambda: pins)
    yield directory, server
    server.shutdown()
    server.server_close()


def test_files_are_downloaded_once_and_again_if_the_cache_is_damaged(upstream_server):
    path = sources.get_source_files()["a.csv"]
    path.write_text("damaged")
    assert sources.get_source_files()["a.csv"].read_bytes() == b"x,y\n"
    (upstream_server[0] / "a.csv").unlink()
    assert sources.get_source_files()["a.csv"].read_bytes() == b"x,y\n"


def test_a_download_with_the_wrong_checksum_is_not_kept(upstream_server, fresh_home):
    (upstream_server[0] / "a.csv").write_text("<html>")
    with pytest.raises(Sep28kError, match="wrong checksum"):
        sources.get_source_files()
    assert not list(fresh_home.rglob("*.csv"))


def test_offline_gives_one_message_that_says_what_to_do(upstream_server):
    upstream_server[1].shutdown()
    upstream_server[1].server_close()
    with pytest.raises(Sep28kError, match=r"could not be downloaded.*a\.csv.*SEP28K_SOURCES"):
        sources.get_source_files()


def test_a_directory_is_verified_whatever_its_line_endings(upstream_server, monkeypatch):
    directory = upstream_server[0]
    monkeypatch.setenv("SEP28K_SOURCES", str(directory))
    (directory / "a.csv").write_bytes(b"x,y\r\n")
    assert sources.get_source_files() == {"a.csv": directory / "a.csv"}
    (directory / "a.csv").write_bytes(b"x,z\n")
    with pytest.raises(Sep28kError, match=r"a\.csv: its checksum"):
        sources.get_source_files()
    shutil.rmtree(directory)
    with pytest.raises(Sep28kError, match=r"no file a\.csv"):
        sources.get_source_files()


def test_transcripts_are_downloaded_when_the_sources_directory_lacks_them(
    upstream_server, tmp_path, monkeypatch
):
    (upstream_server[0] / "words.csv").write_bytes(b"w\r\n")
    (tmp_path / "a.csv").write_bytes(b"x,y\n")
    monkeypatch.setenv("SEP28K_SOURCES", str(tmp_path))
    assert sources.get_source_files() == {"a.csv": tmp_path / "a.csv"}
    assert sources.fetch_transcripts().read_bytes() == b"w\r\n"


@pytest.mark.parametrize("name", ["words.csv", "transcripts.csv"])
def test_transcripts_in_the_sources_directory_are_verified_offline(
    upstream_server, tmp_path, monkeypatch, name
):
    monkeypatch.setenv("SEP28K_SOURCES", str(tmp_path))
    with pytest.raises(Sep28kError, match=r"could not be downloaded.*words\.csv.*SEP28K_SOURCES"):
        sources.fetch_transcripts()
    (tmp_path / name).write_bytes(b"w\r\n")
    assert sources.fetch_transcripts() == tmp_path / name
    (tmp_path / name).write_bytes(b"edited")
    with pytest.raises(Sep28kError, match="its checksum"):
        sources.fetch_transcripts()


def test_the_real_tables_have_their_published_sizes(real_corpus):
    assert real_corpus.clips["supplement"].value_counts().to_dict() == {False: 28177, True: 4144}
    assert len(real_corpus.episodes) == 385 + 33
    assert "FluencyBank_010_0" in set(real_corpus.clips["clip_id"])
