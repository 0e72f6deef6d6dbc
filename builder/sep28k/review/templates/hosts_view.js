// For each show, clips from different episodes that each labelling assigns to the host.

const CLIPS_PER_HOST = 5;
const MAX_SHOWS = 100;

/** The release's labellings, with the clip fields that hold them. Decisions do not change them. */
const labellings = [
  ...(content.hasPublishedLabels ? [{ title: "Published", voiceField: "publishedVoice", hostField: "isPublishedHost" }] : []),
  { title: content.hasPublishedLabels ? "Ours" : "This release", voiceField: "voice", hostField: "isHost" },
];

/** The sampled shows. The sample changes only on request. */
let hostSamples = null;

/** Samples a row of host clips for each labelling of one show. */
function sampleHostRows(showClips) {
  const hosts = labellings.map(({ title, voiceField, hostField }) => {
    const flagged = showClips.filter((clip) => clip[hostField]);
    const name = findMostCommon(flagged, (clip) => clip[voiceField]);
    const playable = flagged.filter((clip) => clip[voiceField] === name && clip.file && clip.isSpeech);
    return { title, name, clipsByEpisode: Map.groupBy(playable, (clip) => clip.episode) };
  });
  // Episodes that every row can use come first, so that the columns are comparable.
  const countRows = (episode) => hosts.filter((host) => host.clipsByEpisode.has(episode)).length;
  const episodes = shuffleItems([...new Set(showClips.map((clip) => clip.episode))]);
  episodes.sort((a, b) => countRows(b) - countRows(a));
  const rows = hosts.map(({ title, name, clipsByEpisode }) => {
    const chosen = episodes.filter((episode) => clipsByEpisode.has(episode)).slice(0, CLIPS_PER_HOST);
    return { title, name, sample: chosen.map((episode) => sampleItem(clipsByEpisode.get(episode))) };
  });
  return { episodeCount: episodes.length, rows };
}

function createHostRow({ title, name, sample }) {
  const buttons = sample.map((clip) => createClipButton(clip, clip.currentVoice));
  const voiceCount = new Set(sample.map((clip) => clip.currentVoice)).size;
  const playButton = createElement("button", { className: "trailing" }, "Play the row");
  const label = [
    createStrong(title),
    createDetail(name === null ? "No host label" : `as ${name}`),
    title === "Published" && voiceCount && createDetail(`${formatCount(voiceCount, "voice")} by our labels`),
  ];
  const row = createRow(label, buttons, buttons.length > 1 && playButton);
  playButton.onclick = () => {
    setCurrentButton(buttons[0]);
    playRow(row);
  };
  return row;
}

const hostsView = {
  render() {
    hostSamples ??= [...groupBySize(labelledClips, (clip) => clip.show)]
      .slice(0, MAX_SHOWS)
      .map(([show, showClips]) => ({ show, ...sampleHostRows(showClips) }))
      .filter(({ rows }) => rows.some((row) => row.sample.length));
    const cards = hostSamples.map(({ show, episodeCount, rows }) =>
      createCard([show, createDetail(formatCount(episodeCount, "episode"))], ...rows.map(createHostRow)),
    );
    getElement("host-cards").replaceChildren(...(cards.length ? cards : [createDetail("No host's clip has audio.")]));
  },
  keys: {
    ...createEditKeys(),
    n() {
      hostSamples = null;
      resetView();
    },
  },
};
