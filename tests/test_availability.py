import pandas as pd
import pyarrow as pa
import pytest

from sep28k.corpus import Labels, get_availability, rewrite_url
from sep28k.errors import InputError
from sep28k.filters import Filters


def test_moved_links_keep_their_file_name():
    assert (
        rewrite_url("http://feedproxy.google.com/~r/StutteringIsCool/~5/abc-1/cool7.mp3")
        == "https://media.blubrry.com/stutteringiscool/www.stutteringiscool.com/sound/cool7.mp3"
    )
    assert (
        rewrite_url("http://stutterrockstar.files.wordpress.com/2011/05/one.mp3")
        == "https://stutterrockstar.com/wp-content/uploads/2011/05/one.mp3"
    )


def test_other_links_are_unchanged_and_unknown():
    url = "https://example.org/?from=http://stutterrockstar.files.wordpress.com/one.mp3"
    assert rewrite_url(url) == url
    episodes = pd.DataFrame({"url": pd.array([url, None], "string")}, index=[4, 9])
    assert get_availability(episodes).to_dict() == {4: "unknown", 9: "unknown"}


def test_every_published_episode_has_its_reported_state(real_corpus):
    counts = get_availability(real_corpus.episodes).value_counts().to_dict()
    # 258 are reported online, and two unnamed episodes of the same hosts as gone.
    assert counts == {"online": 258 + 2, "moved": 85, "gone": 35 + 5, "account": 33}


def test_online_only_keeps_the_online_subset_and_is_recorded():
    clips = pa.table({"clip_id": ["a", "b", "c"], "in_online_subset": [True, False, None]})
    filters = Filters(online_only=True)
    assert filters.apply(clips, "test", Labels(()))["clip_id"].to_pylist() == ["a"]
    assert filters.to_dict() == {"online_only": True}


@pytest.mark.parametrize("columns", [{}, {"in_online_subset": pa.nulls(1, pa.bool_())}])
def test_online_only_rejects_a_release_without_the_subset(columns):
    with pytest.raises(InputError, match=r"--online-only .* needs the column in_online_subset"):
        Filters(online_only=True).apply(pa.table({"clip_id": ["a"]} | columns), "test")


def test_a_flag_rejects_text_that_would_count_as_true():
    with pytest.raises(InputError, match="online_only must be True or False"):
        Filters(online_only="no")
