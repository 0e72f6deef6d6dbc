"""Make a speaker table from audio, or from embeddings."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from sep28k import __version__
from sep28k.audio import AudioLike, find_audio
from sep28k.corpus import EPISODE_COLUMNS, Corpus
from sep28k.encoders import Encoder, get_encoder
from sep28k.errors import InputError
from sep28k.features import embed
from sep28k.speakers.identities import find_last_voice_number, keep_voice_ids
from sep28k.speakers.table import Speakers
lazy from sep28k.speakers.linked import label_linked
lazy from sep28k.speakers.paper import label_by_paper

#: Clustering compares all pairs of an episode's clips. SEP-28k's longest episode has 503.
MAX_CLIPS_PER_EPISODE = 5000
#: Clips without episodes are clustered in pools of this size, whose voices are then linked.
_POOL_SIZE = 1000


def label_speakers(
    corpus: Corpus,
    audio: AudioLike,
    encoder: Encoder | str | None = None,
    *,
    method: str = "linked",
    clustering: str = "kmeans",
    pca: str = "episode",
    keep_ids: Speakers | None = None,
) -> Speakers:
    """Embed the clips that have usable audio, and label the speakers of the corpus.

    Args:
        corpus: The clips and episodes, from `official_corpus` or `read_corpus`.
        audio: One or more directories with the clips or their episodes.
        encoder: A speaker encoder or its name. The default is ECAPA.
        method: `"linked"` labels every clip that has audio or an episode. `"paper"` follows
            Bayerl et al. (2022), and labels only clips with audio.
        clustering: For `"paper"`, `"kmeans"` or `"gmm"`.
        pca: For `"paper"`, whether PCA is fitted to each `"episode"` or to each `"show"`.
        keep_ids: Earlier labels, whose voice ids are kept. They do not affect the clustering.

    Returns:
        The labels. Their `table` has one row for each labelled clip.

    Raises:
        InputError: If an option is invalid, no clip has usable audio, or an episode has more
            than 5,000 clips with audio.
    """
    _validate_options(corpus, method, clustering, pca)
    if encoder is None or isinstance(encoder, str):
        encoder = get_encoder(encoder or "ecapa")
    usable = find_audio(audio, corpus.clips).require_usable()
    _find_clip_rows(corpus, usable["clip_id"])  # Check the limit before the long encoding.
    speakers = label_embeddings(
        corpus,
        usable["clip_id"],
        embed(usable, encoder),
        method=method,
        centred=getattr(encoder, "centred", False),
        clustering=clustering,
        pca=pca,
        keep_ids=keep_ids,
    )
    return replace(speakers, provenance={**speakers.provenance, "encoder": encoder.description})


def label_embeddings(
    corpus: Corpus,
    clip_ids: Collection[str],
    embeddings: np.ndarray,
    *,
    method: str = "linked",
    centred: bool = True,
    clustering: str = "kmeans",
    pca: str = "episode",
    keep_ids: Speakers | None = None,
) -> Speakers:
    """Label the speakers of a corpus from any encoder's embeddings.

    Args:
        corpus: The clips and episodes.
        clip_ids: The clips that have an embedding, each once.
        embeddings: One row for each of `clip_ids`.
        method: As for `label_speakers`.
        centred: Whether different speakers have a cosine similarity near 0, as with ECAPA. If not,
            `"linked"` centres the embeddings and adapts them to the corpus.
        clustering: As for `label_speakers`.
        pca: As for `label_speakers`.
        keep_ids: As for `label_speakers`.

    Returns:
        The labels. Their `table` has one row for each labelled clip.

    Raises:
        InputError: If an option is invalid, a clip is unknown or repeated, an embedding is missing
            or not finite, or an episode has more than 5,000 of `clip_ids`.
    """
    _validate_options(corpus, method, clustering, pca)
    rows = _find_clip_rows(corpus, clip_ids)
    if embeddings.ndim != 2 or len(embeddings) != len(rows) or not np.isfinite(embeddings).all():
        raise InputError(
            f"embeddings must have {len(rows):,} rows of finite numbers, one for each clip id; "
            f"its shape is {embeddings.shape}."
        )
    order = np.argsort(rows)
    rows, embeddings = rows[order], embeddings[order].astype(np.float32)
    options = {} if method == "linked" else {"clustering": clustering, "pca": pca}
    # The matrices are small, and one thread sums them in the same order every time.
    with threadpool_limits(1):
        if method == "linked":
            pooled = _lacks_episodes(corpus)
            grouped = _pool_clips(corpus, rows) if pooled else corpus
            table = label_linked(grouped, rows, embeddings, centred=centred, pooled=pooled)
        else:
            table = label_by_paper(corpus, rows, embeddings, **options)
    provenance = {
        "method": method,
        **options,
        "package": __version__,
        "clips": len(table),
        "clips_with_audio": len(rows),
        "episodes_with_audio": len(set(corpus.get_episode_indices()[rows].tolist())),
        "inputs": dict(corpus.inputs),
    }
    table = Speakers(table).table
    if keep_ids is not None and method == "linked":
        # The highest id may belong to a voice that no longer exists.
        last_number = keep_ids.provenance.get("last_voice_number", 0)
        last_number = max(last_number, find_last_voice_number(keep_ids.table["speaker"]))
        table, last_number = keep_voice_ids(table, keep_ids.get_labels(table), last_number)
        provenance["last_voice_number"] = last_number
    return Speakers(table, provenance, corpus.files)


def _lacks_episodes(corpus: Corpus) -> bool:
    """Return whether the corpus names no episodes, so that each clip is its own."""
    return bool((corpus.clips["episode"] == corpus.clips["clip_id"]).all())


def _pool_clips(corpus: Corpus, rows: np.ndarray) -> Corpus:
    """Return the corpus with the clips at `rows` divided into pools that serve as episodes."""
    pool_count = -(-len(rows) // _POOL_SIZE)
    episode = corpus.clips["clip_id"].to_numpy(copy=True)
    episode[rows] = [f"/{index * pool_count // len(rows)}" for index in range(len(rows))]
    clips = corpus.clips.assign(episode=episode)
    episodes = corpus.episodes.iloc[corpus.get_episode_indices()].assign(episode=episode)
    return replace(corpus, clips=clips, episodes=episodes.drop_duplicates(EPISODE_COLUMNS))


def _validate_options(corpus: Corpus, method: str, clustering: str, pca: str) -> None:
    """Raise `InputError` if the options are unknown, or do not fit each other or the corpus."""
    for name, value, choices in (
        ("method", method, ("linked", "paper")),
        ("clustering", clustering, ("kmeans", "gmm")),
        ("pca", pca, ("episode", "show")),
    ):
        if value not in choices:
            raise InputError(f"{name} must be {' or '.join(choices)}, not {value!r}.")
    if method == "linked" and (clustering, pca) != ("kmeans", "episode"):
        raise InputError("clustering and pca apply only to the method 'paper' (--method paper).")
    if method == "paper" and _lacks_episodes(corpus):
        raise InputError("The method 'paper' clusters within episodes, and this corpus has none.")


def _find_clip_rows(corpus: Corpus, clip_ids: Collection[str]) -> np.ndarray:
    """Return the corpus's row of each clip, or raise `InputError` if they cannot be labelled."""
    rows = pd.Index(corpus.clips["clip_id"]).get_indexer(list(clip_ids))
    if not len(rows) or rows.min() < 0 or len(np.unique(rows)) < len(rows):
        raise InputError("clip_ids must name one or more clips of the corpus, each once.")
    sizes = np.bincount(corpus.get_episode_indices()[rows])
    if sizes.max() > MAX_CLIPS_PER_EPISODE:
        show, episode = corpus.episodes.iloc[sizes.argmax()][EPISODE_COLUMNS]
        raise InputError(
            f"{show} {episode} has {sizes.max():,} clips; the limit for labelling speakers is "
            f"{MAX_CLIPS_PER_EPISODE:,} per episode. Divide it into several episodes."
        )
    return rows
