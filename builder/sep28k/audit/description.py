"""The descriptive tables of Bayerl et al. (2022), for the clips of a release."""

import pandas as pd

from sep28k.audit.findings import ClusterQuality, CorpusTables, Dominance
from sep28k.audit.leaks import compute_mean
from sep28k.corpus import EPISODE_COLUMNS

#: Pairs of thresholds, for an episode's mean silhouette and for its variance ratio.
THRESHOLDS = ((0.2, 10), (0.3, 20), (0.4, 30), (0.5, 50))


def describe_corpus(clips: pd.DataFrame) -> CorpusTables:
    """Return the cluster quality, host shares and speaker dominance of a release's `clips`."""
    is_host = pd.DataFrame({"published": clips["published_is_host"], "ours": clips["is_host"]})
    return {
        "quality": _summarize_quality(clips, ""),
        "published_quality": _summarize_quality(clips, "published_"),
        "host_share": {
            str(show): {str(name): compute_mean(column) for name, column in flags.items()}
            for show, flags in is_host.groupby(clips["show"])
        },
        "dominance": {
            "published": _measure_dominance(clips, "published_speaker"),
            "ours": _measure_dominance(clips, "speaker"),
        },
    }


def _summarize_quality(clips: pd.DataFrame, prefix: str) -> ClusterQuality:
    """Count the episodes that pass each criterion. An undefined metric does not pass."""
    metrics = ("silhouette", "variance_ratio", "clusters_above_average")
    columns = [f"{prefix}episode_{metric}" for metric in metrics]
    episodes = clips.groupby(EPISODE_COLUMNS)[columns].first()
    silhouette, ratio, above_average = (episodes[column] for column in columns)
    above_average = above_average.isin([True])
    return {
        "episodes": len(episodes),
        "mean_silhouette": compute_mean(silhouette),
        "clusters_above_average": int(above_average.sum()),
        "thresholds": [
            {
                "min_silhouette": min_silhouette,
                "min_variance_ratio": min_ratio,
                "silhouette": int((silhouette >= min_silhouette).sum()),
                "variance_ratio": int((ratio >= min_ratio).sum()),
                "all_three": int(
                    ((silhouette >= min_silhouette) & (ratio >= min_ratio) & above_average).sum()
                ),
            }
            for min_silhouette, min_ratio in THRESHOLDS
        ],
    }


def _measure_dominance(clips: pd.DataFrame, column: str) -> Dominance | None:
    """Measure the share of the largest speakers in `column`, or return None if it is empty."""
    if clips[column].isna().all():
        return None
    sizes = clips[column].value_counts()
    sizes_by_episode = clips.groupby([*EPISODE_COLUMNS, column]).size().groupby(EPISODE_COLUMNS)
    largest_share = sizes_by_episode.max() / sizes_by_episode.sum()
    return {
        "speakers": len(sizes),
        "top_four": {str(name): int(count) for name, count in sizes.head(4).items()},
        "top_four_share": float(sizes.head(4).sum() / len(clips)),
        "episodes_over_90": int((largest_share > 0.9).sum()),
        "episodes_over_80": int((largest_share > 0.8).sum()),
    }
