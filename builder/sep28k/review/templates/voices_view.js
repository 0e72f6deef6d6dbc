// One voice at a time, with its typical clips and its least confident ones.

const MAX_LISTED_VOICES = 200;
const CLIPS_PER_VOICE = 12;

/** The displayed voice and its rows of clips. Decisions do not change which clips are shown. */
let voiceSelection = null;

const listMatchingVoices = () => searchVoices(getElement("search").value);

function createVoiceSelection(voice) {
  const match = findClip(getElement("search").value);
  const found = match?.currentVoice === voice ? [match] : [];
  const typical = selectTypicalClips(voice, CLIPS_PER_VOICE);
  const others = getVoiceClips(voice).filter((clip) => clip.file && !typical.includes(clip));
  others.sort((a, b) => (a.confidence ?? 1) - (b.confidence ?? 1));
  return { voice, found, typical, uncertain: others.slice(0, CLIPS_PER_VOICE) };
}

function selectVoice(voice) {
  if (!voice) return;
  voiceSelection = createVoiceSelection(voice);
  resetView();
  getCurrentButton()?.click();
}

function selectAdjacentVoice(step) {
  const voices = listMatchingVoices();
  selectVoice(voices[voices.indexOf(voiceSelection.voice) + step]);
}

function renderVoiceList() {
  const voices = listMatchingVoices();
  const selectedIndex = Math.max(voices.indexOf(voiceSelection.voice), 0);
  const start = selectedIndex - (selectedIndex % MAX_LISTED_VOICES);
  const options = voices
    .slice(start, start + MAX_LISTED_VOICES)
    .map((voice) => createVoiceOption(voice, voice === voiceSelection.voice, () => selectVoice(voice)));
  const hiddenCount = voices.length - options.length;
  const note = hiddenCount ? `${formatCount(hiddenCount, "other voice")}: search, or press N.` : "";
  getElement("voice-list").replaceChildren(...options, createDetail(options.length ? note : "No voice matches."));
  options[selectedIndex - start]?.scrollIntoView({ block: "nearest" });
}

function renderVoiceCard() {
  const { voice, found, typical, uncertain } = voiceSelection;
  const createConfidenceButton = (clip) =>
    createClipButton(clip, clip.confidence === null ? undefined : `${formatPercent(clip.confidence)} confident`);
  getElement("voice-card").replaceChildren(
    createCard(
      [voice, createSplitBadge(getVoiceSplit(voice)), createDetail(describeVoice(voice))],
      found.length && createRow([createStrong(found[0].id)], found.map(createConfidenceButton)),
      createRow([createStrong("Typical clips")], typical.map((clip) => createClipButton(clip))),
      uncertain.length && createRow([createStrong("Least confident")], uncertain.map(createConfidenceButton)),
    ),
  );
}

const voicesView = {
  render() {
    voiceSelection ??= createVoiceSelection(listMatchingVoices()[0] ?? [...clipsByVoice.keys()][0]);
    renderVoiceList();
    renderVoiceCard();
  },
  reveal({ join }) {
    if (clipsByVoice.has(join)) voiceSelection = createVoiceSelection(join);
  },
  keys: {
    ...createEditKeys({
      getVoice: () => voiceSelection.voice,
      onJoin(voice) {
        voiceSelection = createVoiceSelection(voice);
        resetView();
      },
    }),
    n: () => selectAdjacentVoice(1),
    p: () => selectAdjacentVoice(-1),
    "/": () => getElement("search").select(),
  },
};

getElement("search").oninput = renderVoiceList;
getElement("search").onkeydown = (event) => {
  if (event.key !== "Enter" && event.key !== "Escape") return;
  event.preventDefault();
  event.target.blur(); // A voice without audio has no button that would take the focus.
  if (event.key === "Enter") selectVoice(listMatchingVoices()[0]);
  else setCurrentButton(getCurrentButton());
};
