"""Publishing to, and opening from, a loopback Hub."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hub import Repo, hub
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.errors import InputError, Sep28kError
from sep28k.publish import files_to_publish, get_release_tag, publish
from sep28k.release import Release, build_release, open_release

pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=:DeprecationWarning")
__all__ = ["hub"]  # The fixture is used by name.

REPO_ID = "lab/stutter"
TABLE_FILENAME = "data/sep28k_custom/train.parquet"

LOAD_SCRIPT = """
import socket, sys
resolve = socket.getaddrinfo
def resolve_only_loopback(host, *args, **kwargs):
    if host != "127.0.0.1":
        sys.exit(f"a request would have gone to {host}")
    return resolve(host, *args, **kwargs)
socket.getaddrinfo = resolve_only_loopback
import datasets
datasets.config.USE_PARQUET_EXPORT = False  # That is a service beside the Hub.
name, config, tag = sys.argv[1:]
for filters in (None, [("block", "==", True)]):
    print(datasets.load_dataset(name, config, revision=tag, filters=filters).num_rows)
"""


def build_small_release(directory, clip_count=12, **options):
    table = pd.DataFrame({"clip_id": [f"clip_{index}" for index in range(clip_count)], "block": 2})
    return build_release(directory / "release", read_corpus(table), **options)


@pytest.fixture
def release(tmp_path):
    return build_small_release(tmp_path / "first")


def replace_listed_file(release, name, content):
    """Return the release with a file and its checksum both replaced."""
    (release.directory / name).write_bytes(content)
    listed = {name: {"sha256": hashlib.sha256(content).hexdigest()}}
    return Release(
        release.directory, release.manifest | {"files": release.manifest["files"] | listed}
    )


def load_from_hub(config, tag):
    command = [sys.executable, "-c", LOAD_SCRIPT, REPO_ID, config, tag]
    environment = os.environ | {"HF_DATASETS_CACHE": os.environ["HF_HOME"]}
    return subprocess.check_output(command, text=True, env=environment).splitlines()


def test_stock_datasets_loads_the_tag_with_filters(hub, demo_release, capsys):
    assert main(["publish", REPO_ID, "--release", str(demo_release.directory), "--public"]) == 0
    assert f"revision={get_release_tag(demo_release)!r}" in capsys.readouterr().out
    assert not hub.repos[REPO_ID].private
    hub.repos[REPO_ID].add_commit({})
    splits = demo_release.splits("sep28k_e_custom")
    assert load_from_hub("sep28k_e_custom", get_release_tag(demo_release)) == [
        str({split: len(clips) for split, clips in splits.items()}),
        str({split: int(clips["block"].sum()) for split, clips in splits.items()}),
    ]


def test_the_official_release_loads_with_its_published_sizes(hub, real_sources):
    published = publish(open_release(), REPO_ID)
    sizes = {"train": 15_213, "validation": 6_402, "test": 6_562}
    assert load_from_hub("sep28k_e", published.tag)[0] == str(sizes)


def test_a_release_opens_from_the_hub_at_any_revision(hub, release, tmp_path, fresh_home):
    tag = publish(release.directory, REPO_ID).tag
    publish(build_small_release(tmp_path / "second", clip_count=6), REPO_ID)
    assert len(open_release(REPO_ID).clips()) == 6
    for opened in (open_release(REPO_ID, revision=tag), open_release(f"{REPO_ID}@{tag}")):
        assert all(map(opened.read_file, opened.manifest["files"]))
        assert len(opened.clips()) == 12
    hub.stop_server()
    assert len(open_release(REPO_ID, revision=hub.repos[REPO_ID].refs[tag]).clips()) == 12


def test_a_name_is_a_local_path_if_its_first_directory_exists(hub, release, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert open_release("first/release").version == release.version
    with pytest.raises(InputError, match="is a local path"):
        open_release("first/release", revision="v1")
    with pytest.raises(InputError, match="not a release"):
        open_release(Path(REPO_ID))
    for mistyped in ("first/relaese", "first/release@v1"):
        with pytest.raises(InputError, match="not a release"):
            open_release(mistyped)
    assert not hub.requests


def test_only_the_manifest_of_a_foreign_dataset_is_downloaded(hub, fresh_home):
    with pytest.raises(Sep28kError, match=r"no such directory, and no release .* the Hub"):
        open_release("lab/other")
    hub.repos["lab/other"] = Repo()
    hub.repos["lab/other"].add_commit({"manifest.json": b"{}", "data/a/train.parquet": b"large"})
    with pytest.raises(Sep28kError, match="not a release"):
        open_release("lab/other")
    assert not [path for _, path in hub.requests if path.endswith(".parquet")]


def test_a_corpus_with_its_own_labels_and_a_stored_release_can_be_published(tmp_path):
    corpus = read_corpus(pd.DataFrame({"clip_id": ["a", "b"], "laugh_votes": [0, 3]}))
    stored = Path(__file__).parent.glob("stored/format-*/release")
    for release in (build_release(tmp_path / "out", corpus), *stored):
        assert TABLE_FILENAME in files_to_publish(release, REPO_ID)


def test_only_listed_files_are_uploaded_and_a_new_repository_is_private(hub, release, tmp_path):
    for unlisted in ("clip.wav", ".env", "data/sep28k_custom/embeddings.parquet"):
        (release.directory / unlisted).write_text("private")
    assert publish(release, REPO_ID).private
    files = hub.repos[REPO_ID].get_files(get_release_tag(release))
    assert set(files) == {*release.manifest["files"], "manifest.json", ".gitattributes"}
    for name, content in files.items():
        assert name == ".gitattributes" or content == (release.directory / name).read_bytes()
        assert str(tmp_path).encode() not in content


def test_a_dry_run_lists_the_files_without_a_request(hub, release, capsys):
    assert main(["publish", REPO_ID, "--release", str(release.directory), "--dry-run"]) == 0
    listed = {line.split()[1] for line in capsys.readouterr().out.splitlines()[:-1]}
    assert listed == {*release.manifest["files"], "manifest.json"}
    assert not hub.requests


def test_publishing_again_changes_nothing_and_a_tag_never_moves(hub, release, tmp_path):
    first = publish(release, REPO_ID)
    assert not publish(release, REPO_ID).uploaded
    other = build_small_release(tmp_path / "other", clip_count=13)
    with pytest.raises(Sep28kError, match="never moved"):
        publish(Release(other.directory, other.manifest | {"version": release.version}), REPO_ID)
    assert hub.repos[REPO_ID].refs == {"main": first.commit, first.tag: first.commit}


def test_a_new_version_replaces_our_files_only_and_the_old_tag_stays(hub, release, tmp_path):
    publish(release, REPO_ID)
    repo = hub.repos[REPO_ID]
    before = repo.get_files()
    repo.add_commit(before | {"NOTES.md": b"theirs"})
    smaller = build_small_release(tmp_path / "second", clip_count=6)
    assert set(smaller.configs) < set(release.configs)
    publish(smaller, REPO_ID)
    others = {"manifest.json", ".gitattributes", "NOTES.md"}
    assert set(repo.get_files(get_release_tag(smaller))) == {*smaller.manifest["files"], *others}
    assert repo.get_files(get_release_tag(release)) == before


@pytest.mark.parametrize("step", ["commit", "tag"])
def test_an_interrupted_upload_is_finished_by_the_next(step, hub, release):
    hub.failing_action = step
    with pytest.raises(Sep28kError, match=r"400 \(out of order\)"):
        publish(release, REPO_ID)
    hub.failing_action = None
    assert TABLE_FILENAME in hub.repos[REPO_ID].get_files(publish(release, REPO_ID).tag)


def test_a_repository_with_other_data_is_not_modified(hub, release, tmp_path):
    hub.repos["lab/other"] = Repo()
    hub.repos["lab/other"].add_commit({"README.md": b"theirs", "manifest.json": b"{}"})
    with pytest.raises(Sep28kError, match="and no release; choose"):
        publish(release, "lab/other")
    assert len(hub.repos["lab/other"].commits) == 1
    publish(release, REPO_ID)
    with pytest.raises(Sep28kError, match="is custom and this one is synthetic"):
        publish(build_small_release(tmp_path / "demo", synthetic=True), REPO_ID)


def test_a_rejected_token_gives_a_hint_and_is_not_printed(hub, release, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "an-expired-token")
    assert main(["publish", REPO_ID, "--release", str(release.directory)]) == 2
    message = capsys.readouterr().err
    assert "hf auth login" in message
    assert "an-expired-token" not in message


def test_an_unreachable_hub_raises_one_error(hub, release):
    hub.stop_server()
    with pytest.raises(Sep28kError, match=f"upload to {hub.url} failed"):
        publish(release, REPO_ID)


@pytest.mark.parametrize("name", ["stutter", "a/b/c", "lab/..", "lab/a b"])
def test_invalid_repository_names_are_refused(name, release):
    with pytest.raises(InputError):
        files_to_publish(release, name)


def test_a_changed_or_missing_file_stops_before_any_request(hub, release):
    shutil.copy(release.directory / "README.md", release.directory / TABLE_FILENAME)
    with pytest.raises(InputError, match="has changed"):
        publish(release, REPO_ID)
    assert not hub.requests


@pytest.mark.parametrize(
    ("speaker", "description"),
    [
        ("/home/me/voices/ann.wav", "local path"),
        ("C:\\Users\\me", "local path"),
        ("hf_" + "x" * 34, "access token"),
    ],
)
def test_tokens_and_local_paths_are_refused_in_the_manifest_and_in_tables(
    speaker, description, release
):
    with pytest.raises(InputError, match=f"manifest.json: .*{description}"):
        files_to_publish(Release(release.directory, release.manifest | {"by": speaker}), REPO_ID)
    table = release.read_part("sep28k_custom", "train")
    column = table.schema.get_field_index("speaker")
    table = table.set_column(column, "speaker", pa.array([speaker] * len(table)))
    with pytest.raises(InputError, match=f"train.parquet: .*{description}"):
        files_to_publish(
            replace_listed_file(release, TABLE_FILENAME, serialize_parquet(table)), REPO_ID
        )


def test_embeddings_and_audio_are_refused_even_if_listed(release):
    with pytest.raises(InputError, match=r"clip\.wav"):
        files_to_publish(replace_listed_file(release, "clip.wav", b"RIFF"), REPO_ID)
    table = release.read_part("sep28k_custom", "train")
    table = table.append_column("embedding", pa.array([[0.5, 0.25]] * len(table)))
    with pytest.raises(InputError, match="columns"):
        files_to_publish(
            replace_listed_file(release, TABLE_FILENAME, serialize_parquet(table)), REPO_ID
        )


def serialize_parquet(table):
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer)
    return buffer.getvalue().to_pybytes()
