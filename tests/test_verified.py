"""A release is official only if its values have the recorded hashes."""

import hashlib
import json
import shutil
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sep28k.cli import main
from sep28k.errors import InputError, Sep28kError
from sep28k.release import build_release, open_release, recording, shipped, versions
from sep28k.release.columns import QUALITY_COLUMNS
from sep28k.release.contents import assemble_contents
from sep28k.speakers import Speakers

TEST_FILENAME = "data/sep28k_x/test.parquet"


def write_listed_file(directory, name, content):
    """Write a release's file, and return its manifest entry."""
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_bytes(content)
    return {"sha256": hashlib.sha256(content).hexdigest(), "bytes": len(content)}


def serialize_parquet(table):
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer)
    return buffer.getvalue().to_pybytes()


def alter_values_and_checksum(directory):
    table = pq.read_table(directory / TEST_FILENAME)
    index = table.schema.get_field_index("block")
    content = serialize_parquet(table.set_column(index, "block", pa.array([True] * len(table))))
    manifest = json.loads((directory / "manifest.json").read_bytes())
    manifest["files"][TEST_FILENAME] = write_listed_file(directory, TEST_FILENAME, content)
    (directory / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"music_votes": 0}, "not those recorded"),
        ({"block_votes": 0}, "sep28k_cv10.* would change"),
    ],
)
def test_altered_values_are_never_written_as_official(real_corpus, tmp_path, change, message):
    altered = replace(real_corpus, clips=real_corpus.clips.assign(**change))
    with pytest.raises(Sep28kError, match=message):
        build_release(tmp_path / "out", altered)
    assert not (tmp_path / "out").exists()


def test_a_copied_release_is_official_only_if_its_values_are(real_sources, tmp_path, monkeypatch):
    directory = shutil.copytree(open_release().directory, tmp_path / "copy")
    monkeypatch.setenv("SEP28K_HOME", str(tmp_path / "other-machine"))
    assert open_release(directory).version == "1.2.0"
    alter_values_and_checksum(directory)
    with pytest.raises(InputError, match="is marked as official"):
        open_release(directory)


def test_a_local_release_cannot_be_marked_as_official(demo_release, tmp_path):
    for version, message in (("1.1.0", "is marked as official"), ("9.0.0", "upgrade")):
        manifest = demo_release.manifest | {"kind": "official", "version": version}
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        with pytest.raises(InputError, match=message):
            open_release(tmp_path)


def test_an_edited_release_in_the_cache_is_built_again(real_sources):
    alter_values_and_checksum(open_release().directory)
    test = open_release().splits("sep28k_x")["test"]
    assert test["block"].mean() == pytest.approx(0.121, abs=0.001)


@pytest.mark.parametrize("version", ["1.0.0", "1.1.0"])
def test_an_earlier_version_is_reproduced_and_opens_as_official_with_the_new_columns(
    real_corpus, real_sources, monkeypatch, tmp_path, version
):
    current, record = open_release(), versions.read_version_records()[version]
    monkeypatch.setattr(shipped, "load_shipped_speakers", shipped.load_previous_speakers)
    contents = assemble_contents(real_corpus)
    columns = dict(zip(contents.table.column_names, contents.table.columns, strict=True))
    columns |= {name: columns.pop(f"published_{name}") for name in QUALITY_COLUMNS}
    table = pa.table(columns).drop_columns("in_online_subset")
    if version == "1.0.0":
        table = table.drop_columns(["speaker_group", "speaker_doubtful"])
    files = {"README.md": write_listed_file(tmp_path, "README.md", b"are the published values.")}
    for config in record["configs"]:
        for part, rows in contents.configs[config].items():
            name = f"data/{config}/{part}.parquet"
            files[name] = write_listed_file(tmp_path, name, serialize_parquet(table.take(rows)))
    manifest = {key: value for key, value in current.manifest.items() if key != "quality_metrics"}
    manifest |= record | {"version": version, "files": files, "default_config": "sep28k_x"}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))

    release = open_release(tmp_path)  # This hashes the values, and compares them with the record.
    assert release.has_published_quality and not current.has_published_quality
    clips, expected = release.clips(), current.clips()
    added = ["in_online_subset", "published_silhouette", "published_episode_variance_ratio"]
    pd.testing.assert_frame_equal(clips[added], expected[added])
    assert clips.query("show == 'FluencyBank'")["speaker_group"].nunique() == 33


@pytest.mark.parametrize("version", ["1.2.0", "9.0.0"])
def test_recording_other_labels_changes_no_record_and_no_membership(
    real_corpus, monkeypatch, tmp_path, version
):
    speakers = Speakers(shipped.load_shipped_speakers().table.assign(speaker_doubtful=False))
    monkeypatch.setattr(shipped, "load_shipped_speakers", lambda: speakers)
    for name in ("PARTITIONS_PATH", "RECORD_PATH"):
        monkeypatch.setattr(shipped, name, shutil.copyfile(getattr(shipped, name), tmp_path / name))
    # Whatever the recipes give now, a recorded config keeps its clips.
    recomputed = dict.fromkeys(shipped.load_frozen_configs(real_corpus.clips), None)
    monkeypatch.setattr(recording, "compute_frozen_configs", lambda clips: recomputed)
    monkeypatch.setattr(versions, "DATASET_VERSION", version)
    before = versions.read_version_records()
    if version in before:
        with pytest.raises(Sep28kError, match="never rewritten"):
            recording.record_dataset_version(real_corpus)
    else:
        recording.record_dataset_version(real_corpus)
    after = versions.read_version_records()
    assert {name: after[name] for name in before} == before
    for name, entry in after[version]["configs"].items():
        assert entry["membership_sha256"] == before["1.2.0"]["configs"][name]["membership_sha256"]


def test_exported_labels_build_the_same_rows_and_splits_as_speakers_and_as_a_corpus(
    real_sources, tmp_path
):
    assert main(["export", "sep28k", "--out", str(tmp_path)]) == 0
    path = tmp_path / "sep28k_train.csv"
    relabelled = build_release(tmp_path / "relabelled", speakers=path)
    pd.testing.assert_frame_equal(relabelled.clips(), open_release().clips())
    assert main(["build", f"--labels={path}", f"--out={tmp_path}/own"]) == 0
    own = open_release(tmp_path / "own")
    assert own.labels == relabelled.labels
    entries = [release.manifest["configs"]["sep28k_x_custom"] for release in (own, relabelled)]
    assert entries[0]["membership_sha256"] == entries[1]["membership_sha256"]
