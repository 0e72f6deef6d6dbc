"""Shared fixtures. Tests on real data look for it in SEP28K_TEST_DATA, or in ../shared/data."""

import os
import re
import socket
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

lazy from sep28k.corpus import read_corpus
lazy from sep28k.demo.corpus import write_demo_corpus
lazy from sep28k.release import build_release
lazy from sep28k.sources import official_corpus
lazy from sep28k.speakers import read_speakers

DATA = Path(os.environ.get("SEP28K_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
ECAPA = os.environ.get("SEP28K_ECAPA")
ALLOWED_HOSTS = re.compile(r"localhost|127(\.\d+){3}|::1|([\w.-]+\.)?(huggingface|hf)\.co")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# `datasets` reads these when it is imported.
_datasets_cache = tempfile.TemporaryDirectory(prefix="sep28k-tests-")
os.environ["HF_DATASETS_CACHE"] = _datasets_cache.name
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"


@pytest.fixture(scope="session", autouse=True)
def _block_remote_hosts():
    """Only loopback, and the Hub for the encoders' weights, can be resolved."""
    resolve = socket.getaddrinfo

    def resolve_allowed(host, *args, **kwargs):
        name = host.decode() if isinstance(host, bytes) else host or "localhost"
        if not ALLOWED_HOSTS.fullmatch(name):
            raise socket.gaierror(socket.EAI_NONAME, f"tests may not connect to {name}")
        return resolve(host, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", resolve_allowed)
        yield


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """No test sees the developer's settings or cache."""
    for name in ("SEP28K_SOURCES", "SEP28K_AUDIO", "SEP28K_ECAPA"):
        os.environ.pop(name, None)
    os.environ["SEP28K_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session", autouse=True)
def _enforce_windows_rename_rules():
    """In every test, nothing is open when it is renamed, and `rename` replaces nothing."""

    def wrap_strictly(move):
        def move_checked(source, target):
            paths = tuple(f"{os.path.realpath(path)}/" for path in (source, target))
            for link in Path("/proc/self/fd").iterdir():
                with suppress(FileNotFoundError):  # Closed since it was listed.
                    assert not f"{link.readlink()}/".startswith(paths)
            assert move.__name__ == "replace" or not Path(target).exists()
            return move(source, target)

        return move_checked

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename") if Path("/proc/self/fd").is_dir() else ():
            patch.setattr(Path, name, wrap_strictly(getattr(Path, name)))
        yield


@pytest.fixture(autouse=True)
def _restore_environment():
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(autouse=True)
def _remove_speechbrain_placeholders():
    """Hypothesis looks into every module, and SpeechBrain's deprecated ones raise on that."""
    for name, module in list(sys.modules.items()):
        if type(module).__module__ == "speechbrain.utils.importutils":
            del sys.modules[name]


@pytest.fixture
def fresh_home(tmp_path, monkeypatch):
    """An empty cache. Other tests share one."""
    monkeypatch.setenv("SEP28K_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def real_data():
    if not (DATA / "labels").is_dir():
        pytest.skip(f"needs the real labels and clips in {DATA}")
    return DATA


@pytest.fixture
def real_sources(real_data, monkeypatch):
    """Points SEP28K_SOURCES at the upstream CSVs."""
    monkeypatch.setenv("SEP28K_SOURCES", str(real_data / "labels"))
    return real_data / "labels"


@pytest.fixture(scope="session")
def real_corpus(real_data):
    return official_corpus(real_data / "labels")


@pytest.fixture(scope="session")
def ecapa_directory():
    if not ECAPA:
        pytest.skip("needs the ECAPA weights in SEP28K_ECAPA")
    if not find_spec("speechbrain"):
        pytest.skip("needs the models extra")
    return Path(ECAPA)


@pytest.fixture(scope="session")
def demo_corpus(tmp_path_factory):
    """Paths of a generated corpus: `.labels`, `.episodes`, `.audio`, `.truth`. Do not change it."""
    return write_demo_corpus(tmp_path_factory.mktemp("demo"), episodes=6, turns=15)


@pytest.fixture(scope="session")
def demo_release(demo_corpus, tmp_path_factory):
    """A `Release` of that corpus with its true speakers; configs are named `*_custom`."""
    corpus = read_corpus(demo_corpus.labels, demo_corpus.episodes)
    speakers = read_speakers(demo_corpus.truth, corpus.clips)
    directory = tmp_path_factory.mktemp("demo-release") / "release"
    return build_release(directory, corpus, speakers, synthetic=True)


@pytest.fixture
def cases(real_sources):
    """Files as users bring them, with the official release at hand."""
    if not (directory := DATA.parent / "cases").is_dir():
        pytest.skip(f"needs users' files in {directory}")
    return directory
