import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.metrics import adjusted_rand_score

from corpora import simulate_talk_shows
from judge import match_labels
from podcasts import ClipPool, load_pool, simulate_corpus
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.encoders import get_encoder
from sep28k.errors import InputError
from sep28k.speakers import Speakers, embeddings, label, label_embeddings, load_speakers
from sep28k.speakers.quality import measure_episode_quality, project_embeddings

ANN, BOB = "Ann Andersson", "Bob Baumgartner"
INTERVIEWS = [("A", ANN, f"g{n}", {"ann": 8, f"g{n}": 24}) for n in range(5)]


def label_shows(directory, episodes, audio_rows=slice(None), method="linked", **options):
    corpus, vectors, truth = simulate_talk_shows(directory, episodes, **options)
    clip_ids = corpus.clips["clip_id"].iloc[audio_rows]
    speakers = label_embeddings(corpus, clip_ids, vectors[audio_rows], method=method)
    table = speakers.get_labels(corpus.clips)
    return table.assign(truth=truth, episode=corpus.clips["episode"].astype(int))


def get_value(table, person, column):
    (value,) = table.loc[table["truth"] == person, column].unique()
    return value


def test_the_host_is_the_recurring_voice_and_not_the_largest(tmp_path):
    table = label_shows(tmp_path, INTERVIEWS, host_gender="f", guest_gender="m")
    assert adjusted_rand_score(table["truth"], table["speaker"]) == 1
    assert (table["is_host"] == (table["truth"] == "ann")).all()
    assert [get_value(table, "ann", column) for column in ("speaker", "gender")] == [ANN, "f"]
    assert get_value(table, "g0", "speaker").startswith("voice_")
    assert get_value(table, "g0", "gender") == "m"


def test_hosts_are_found_without_names_or_speaker_counts(tmp_path):
    episodes = [(show, None, None, counts) for show, *_, counts in INTERVIEWS]
    table = label_shows(tmp_path, episodes, num_spk=None)
    assert adjusted_rand_score(table["truth"], table["speaker"]) == 1
    assert (table["is_host"] == (table["truth"] == "ann")).all()
    assert table["speaker"].str.startswith("voice_").all()


def test_changing_visiting_and_misspelt_hosts_and_a_returning_guest_are_linked(tmp_path):
    episodes = [
        *INTERVIEWS,
        ("A", BOB, "g0", {"bob": 8, "g0": 20}),
        ("A", "Dr. Bob Baumgärtner", "h", {"bob": 8, "h": 20}),
        ("B", "Bob Baumgatner", ANN, {"bob": 8, "ann": 20}),
        ("B", BOB, "i", {"bob": 8, "i": 20, "ann": 6}),
    ]
    table = label_shows(tmp_path, episodes)
    assert adjusted_rand_score(table["truth"], table["speaker"]) == 1
    assert get_value(table, "bob", "speaker") == BOB
    is_host = table.query("truth == 'ann'").groupby("episode")["is_host"].all()
    assert is_host.tolist() == [True] * 5 + [False] * 2


def test_co_hosts_are_named_only_if_their_attendance_differs(tmp_path):
    together = [("A", f"{ANN}, {BOB}", "g", {"ann": 6, "bob": 9, f"g{n}": 20}) for n in range(4)]
    table = label_shows(tmp_path, together)
    assert (table["is_host"] == table["truth"].isin(["ann", "bob"])).all()
    assert table["speaker"].str.startswith("voice_").all()
    table = label_shows(tmp_path, [*together, ("A", BOB, "h", {"bob": 9, "h": 20})])
    assert [get_value(table, person, "speaker") for person in ("ann", "bob")] == [ANN, BOB]


def test_the_audio_overrules_a_wrong_speaker_count(tmp_path):
    episodes = [*INTERVIEWS, ("A", ANN, "nobody", {"ann": 30})]
    table = label_shows(tmp_path, episodes, num_spk=[2, 2, 2, 1, 3, 2])
    assert adjusted_rand_score(table["truth"], table["speaker"]) == 1


def test_a_noise_that_recurs_in_many_episodes_is_not_a_voice(tmp_path):
    episodes = [(*names, counts | {"noise": 4}) for *names, counts in INTERVIEWS]
    table = label_shows(tmp_path, episodes, num_spk=2)
    assert table["speaker"].nunique() == 6
    assert table.query("truth == 'noise'")["speaker_doubtful"].mean() > 0.9


def test_a_clip_with_two_voices_is_doubtful(tmp_path):
    corpus, vectors, truth = simulate_talk_shows(tmp_path, INTERVIEWS)
    mixed_rows = np.flatnonzero(truth == "ann")[::8]
    for row in mixed_rows:
        vectors[row] += vectors[np.flatnonzero(truth == f"g{row // 32}")[0]]
    table = label_embeddings(corpus, corpus.clips["clip_id"], vectors).table
    assert np.flatnonzero(table["speaker_doubtful"]).tolist() == mixed_rows.tolist()


@pytest.mark.parametrize(
    ("name", "is_grouped"),
    [
        ("Cynthia Carter", True),
        ("cyn-c", True),
        ("cynthia-carter-second-visit", True),
        ("cyn-d", False),
    ],
)
def test_guests_listed_under_one_name_share_a_group_despite_their_voices(
    tmp_path, name, is_grouped
):
    guests = {"x": "Cynthia Carter", "y": name}
    episodes = [*INTERVIEWS, *(("A", ANN, guests[p], {"ann": 8, p: 20}) for p in guests)]
    table = label_shows(tmp_path, episodes)
    x_group, y_group, other_group = (get_value(table, p, "speaker_group") for p in ("x", "y", "g0"))
    assert get_value(table, "x", "speaker") != get_value(table, "y", "speaker")
    assert (x_group == y_group) is is_grouped
    assert x_group != other_group


def test_a_guest_who_recurs_with_a_name_is_not_grouped_with_a_fellow_guest(tmp_path):
    episodes = [
        *INTERVIEWS,
        ("A", ANN, "Cy Carter", {"ann": 8, "cy": 20}),
        ("A", ANN, "Di Dorn", {"ann": 8, "di": 20}),
        ("A", ANN, "Cy Carter, Di Dorn", {"ann": 8, "cy": 20, "di": 20}),
    ]
    table = label_shows(tmp_path, episodes)
    assert get_value(table, "cy", "speaker_group") != get_value(table, "di", "speaker_group")


def test_the_voices_of_an_episode_that_lacks_its_host_join_the_hosts_group(tmp_path):
    interviews = [("A", ANN, f"g{n}", {"ann": 8, f"g{n}": 24}) for n in range(40)]
    table = label_shows(tmp_path, [*interviews, ("A", ANN, "x", {"ann by phone": 10, "x": 20})])
    assert get_value(table, "ann by phone", "speaker_group") == ANN
    assert get_value(table, "g0", "speaker_group") != ANN


def test_adaptation_links_voices_whose_microphones_differ(tmp_path, monkeypatch):
    episodes = [("A", ANN, None, {"ann": 10, f"g{n % 30}": 15}) for n in range(40)]
    corpus, vectors, truth = simulate_talk_shows(tmp_path, episodes)
    rng = np.random.default_rng(1)
    # Each appearance has its own microphone, which moves its embeddings along three fixed axes.
    appearance = pd.factorize(corpus.clips["episode"] + truth)[0]
    vectors += 3 + (0.7 * rng.normal(size=(80, 3)) @ rng.normal(size=(3, 192)))[appearance]

    def measure_accuracy():
        table = label_embeddings(corpus, corpus.clips["clip_id"], vectors, centred=False).table
        return match_labels(truth, table["speaker"]).mean()

    adapted_accuracy = measure_accuracy()
    monkeypatch.setattr(embeddings, "_MIN_REPEATS", 1000)
    assert measure_accuracy() < 0.97 < adapted_accuracy


def test_clips_without_audio_take_the_voice_of_their_published_cluster(tmp_path):
    corpus, _, truth = simulate_talk_shows(tmp_path, INTERVIEWS, published=True)
    is_unsampled = (truth == "ann") & (corpus.clips["episode"] == "4")
    has_audio = (np.arange(len(truth)) % 2 == 0) & ~is_unsampled
    table = label_shows(tmp_path, INTERVIEWS, np.flatnonzero(has_audio), published=True)
    assert adjusted_rand_score(table["truth"], table["speaker"]) == 1
    assert table["speaker_source"].tolist() == np.where(has_audio, "audio", "cluster").tolist()
    assert (table["speaker_doubtful"] == is_unsampled).all()


def test_clips_with_neither_audio_nor_cluster_are_marked_as_unknown(tmp_path):
    unknown = label_shows(tmp_path, INTERVIEWS, slice(0, None, 2))[1::2]
    assert set(unknown["speaker_source"]) == {"none"}
    assert set(unknown["speaker_confidence"]) == {0}
    assert unknown["speaker_doubtful"].all()
    assert unknown["is_host"].isna().all()


def test_a_voice_keeps_its_id_and_no_id_passes_to_another_person(tmp_path):
    corpus, vectors, truth = simulate_talk_shows(tmp_path, INTERVIEWS)
    clips, row = corpus.clips[["clip_id"]], np.arange(len(truth))
    ids = {"ann": "voice_0090", "g0": "voice_0007", "g1": "voice_0003", "g3": ANN}
    old = pd.Series(truth).map(ids)
    old[truth == "g2"] = "voice_0090"  # Merged with the larger voice of the host.
    old[(truth == "g1") & (row % 4 == 0)] = "voice_0004"  # Split in two.
    previous = Speakers(clips.assign(speaker=old).dropna(), {"last_voice_number": 95})

    def relabel(keep_ids):
        return label_embeddings(corpus, clips["clip_id"], vectors, keep_ids=keep_ids)

    speakers = relabel(previous)
    assert dict(zip(truth, speakers.table["speaker"], strict=True)) == {
        **{"ann": ANN, "g0": "voice_0007", "g1": "voice_0003"},
        **{"g2": "voice_0096", "g3": "voice_0097", "g4": "voice_0098"},
    }
    assert speakers.table["speaker_group"].equals(speakers.table["speaker"])
    assert speakers.provenance["last_voice_number"] == 98
    assert relabel(speakers).table.equals(speakers.table)
    assert relabel(None).table["speaker_confidence"].equals(speakers.table["speaker_confidence"])


@settings(max_examples=20)
@given(
    st.lists(
        st.dictionaries(st.sampled_from("abcd"), st.integers(1, 5), min_size=1),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([None, 1, 2, 9]),
    st.sampled_from([None, ANN, f"{ANN}, {BOB}"]),
    st.sampled_from([1, 3, 8]),
    st.booleans(),
    st.booleans(),
)
def test_any_tiny_corpus_gets_complete_labels(
    tmp_path_factory, clip_counts, speaker_count, host, step, published, is_constant
):
    episodes = [("AB"[n % 2], host, None, counts) for n, counts in enumerate(clip_counts)]
    corpus, vectors, _ = simulate_talk_shows(
        tmp_path_factory.mktemp("tiny"), episodes, published=published, num_spk=speaker_count
    )
    all_ids = corpus.clips["clip_id"]
    vectors = np.ones_like(vectors[::step]) if is_constant else vectors[::step]
    for centred in (True, False):
        table = label_embeddings(corpus, all_ids[::step], vectors, centred=centred).table
        assert table["clip_id"].tolist() == all_ids.tolist()
        assert table[["speaker", "speaker_group"]].notna().all(axis=None)
        assert table["speaker_confidence"].between(0, 1).all()
    for clustering in ("kmeans", "gmm"):
        options = {"method": "paper", "clustering": clustering}
        table = label_embeddings(corpus, all_ids[::step], vectors, **options).table
        assert table["clip_id"].tolist() == all_ids[::step].tolist()
        assert table["speaker"].notna().all()


@pytest.mark.parametrize(
    ("options", "speaker_count"),
    [({}, 2), ({"clustering": "gmm"}, 2), ({"pca": "show"}, 2), ({}, None)],
)
def test_the_papers_method_finds_a_host_with_the_most_clips(tmp_path, options, speaker_count):
    episodes = [("A", ANN, f"g{n}", {"ann": 24, f"g{n}": 12}) for n in range(3)]
    corpus, vectors, truth = simulate_talk_shows(tmp_path, episodes, num_spk=speaker_count)
    clip_ids = corpus.clips["clip_id"]
    table = label_embeddings(corpus, clip_ids, vectors, method="paper", **options).table
    assert adjusted_rand_score(truth, table["speaker"]) == 1
    assert (table["speaker"].eq(ANN) == (truth == "ann")).all()
    assert table["host_distance"].between(0, 0.5).all()


def test_the_papers_method_gives_no_host_to_co_hosts_and_no_metrics_to_one_speaker(tmp_path):
    episodes = [("A", f"{ANN}, {BOB}", None, {"ann": 9, "bob": 9}), ("B", ANN, ANN, {"ann": 9})]
    table = label_shows(tmp_path, episodes, method="paper")
    assert table["is_host"][:18].isna().all()
    assert table["is_host"][18:].all()
    assert table["silhouette"].isna().tolist() == [False] * 18 + [True] * 9


@pytest.mark.parametrize("clip_count", [12, 300])
def test_the_projection_keeps_the_four_principal_axes_of_the_standardized_vectors(clip_count):
    vectors = np.random.default_rng(0).normal(size=(clip_count, 50)) * np.arange(1, 51)
    left, values, _ = np.linalg.svd((vectors - vectors.mean(0)) / vectors.std(0))
    assert abs(project_embeddings(vectors)) == pytest.approx(abs(left[:, :4] * values[:4]))


def test_quality_metrics_equal_their_definitions():
    cluster = np.array([0, 0, 1, 1])
    quality = measure_episode_quality(np.array([[0.0], [2], [10], [12]]), cluster)
    assert quality["silhouette"] == pytest.approx([9 / 11, 7 / 9, 7 / 9, 9 / 11])
    assert quality["episode_variance_ratio"] == pytest.approx(100 / (4 / 2))
    constant = measure_episode_quality(cluster[:, None] * 1.0, cluster)
    assert np.isnan(constant["episode_variance_ratio"])


@pytest.mark.parametrize("pool_size", [1000, 50])
def test_clips_without_episodes_are_grouped_by_voice_and_have_no_host(monkeypatch, pool_size):
    monkeypatch.setattr(label, "_POOL_SIZE", pool_size)
    rng, truth = np.random.default_rng(0), np.arange(120) % 6
    vectors = rng.normal(size=(6, 192))[truth] + rng.normal(size=(120, 192))
    corpus = read_corpus(pd.DataFrame({"clip_id": [f"c{n}" for n in range(121)]}))
    clip_ids = corpus.clips["clip_id"][:120]
    table = label_embeddings(corpus, clip_ids, vectors).table
    assert table["clip_id"].tolist() == clip_ids.tolist()
    assert adjusted_rand_score(truth, table["speaker"]) == 1
    assert table["is_host"].isna().all()
    assert not table["speaker_doubtful"].any()
    with pytest.raises(InputError, match="this corpus has none"):
        label_embeddings(corpus, clip_ids, vectors, method="paper")


def test_a_listed_speaker_without_offsets_passes_to_clips_without_audio():
    rng, truth = np.random.default_rng(0), np.arange(30) % 3
    vectors = rng.normal(size=(3, 192))[truth] + rng.normal(size=(30, 192))
    corpus = read_corpus(pd.DataFrame({"clip_id": range(30), "speaker": truth}))
    table = label_embeddings(corpus, corpus.clips["clip_id"][:24], vectors[:24]).table
    assert adjusted_rand_score(truth, table["speaker"]) == 1
    assert table["speaker_confidence"].between(0.5, 1).all()


def test_an_episode_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(label, "MAX_CLIPS_PER_EPISODE", 20)
    with pytest.raises(InputError, match="A 0 has 32 clips"):
        label_shows(tmp_path, INTERVIEWS)


def test_the_command_labels_the_demo_corpus_and_protects_existing_files(demo_corpus, tmp_path):
    def run_command(output, *options):
        tables = ["--labels", demo_corpus.labels, "--episodes", demo_corpus.episodes]
        audio = ["--audio", demo_corpus.audio, "--encoder", "spectral"]
        return main([*map(str, ["speakers", *audio, *tables, "--out", output, *options])])

    output, previous = tmp_path / "speakers.parquet", tmp_path / "previous.csv"
    assert run_command(output) == 0
    labels, truth = pd.read_parquet(output), pd.read_csv(demo_corpus.truth)
    assert adjusted_rand_score(truth["speaker"], labels["speaker"]) > 0.9
    assert run_command(output) == 2
    assert run_command(demo_corpus.labels, "--overwrite") == 2

    renamed = labels["speaker"].str.replace("voice_0", "voice_5")
    labels[["clip_id"]].assign(speaker=renamed).to_csv(previous, index=False)
    assert run_command(output, "--overwrite", "--keep-ids", previous) == 0
    assert load_speakers(output).table["speaker"].tolist() == renamed.tolist()
    assert renamed.tolist() != labels["speaker"].tolist()


def count_errors(pool, seed, full_length, method):
    corpus, vectors, truth = simulate_corpus(pool, seed, full_length=full_length)
    labels = label_embeddings(corpus, corpus.clips["clip_id"], vectors, method=method).table
    return (~match_labels(truth["true_speaker"], labels["speaker"])).sum(), len(truth)


def test_full_length_episodes_are_simulated_and_labelled():
    rng, person = np.random.default_rng(0), np.arange(700) // 50
    clips = pd.DataFrame({"speaker": person.astype(str), "session": "1"})
    vectors = rng.normal(size=(14, 192))[person] + rng.normal(size=(700, 192))
    error_count, clip_count = count_errors(ClipPool(clips, {"clean": vectors}), 0, True, "linked")
    assert error_count == 0
    assert clip_count > 12 * 73


def test_real_voices_in_simulated_podcasts_are_labelled(real_data, ecapa_directory):
    encoder = get_encoder("ecapa", model=ecapa_directory)
    pool = load_pool(real_data / "librispeech", encoder, True, ["clean"])
    corpora = [(0, False), (1, False), (2, False), (3, True)]
    linked, paper = (
        np.array([count_errors(pool, *corpus, method) for corpus in corpora])
        for method in ("linked", "paper")
    )
    assert (linked[:, 0] <= 0.03 * linked[:, 1]).all()
    assert linked[:, 0].sum() <= paper[:, 0].sum() / 4


def test_the_host_is_found_in_a_show_with_hundreds_of_episodes(tmp_path):
    table = label_shows(tmp_path, [("A", ANN, None, {"ann": 2, f"g{n}": 4}) for n in range(450)])
    assert (table["speaker"].eq(ANN) == table["truth"].eq("ann")).mean() > 0.99
