// The four kinds of decision, and the dialog for choosing a voice.

const MAX_PICKER_OPTIONS = 50;

/** Describes which clips of `voice` a build will remove from their splits. */
function describeRemovedClips(voice) {
  const keptSplit = getVoiceSplit(voice);
  const removed = getVoiceClips(voice).filter((clip) => clip.split && clip.split !== keptSplit);
  const sentences = [...Map.groupBy(removed, (clip) => clip.split)].map(
    ([split, group]) => ` ${formatCount(group.length, "clip")} will leave ${split}.`,
  );
  return sentences.join("");
}

function assignClip(clip, voice) {
  const isConfirmation = voice === clip.currentVoice;
  recordEntries([{ clip: clip.id, voice, mark: "confirmed" }]);
  if (isConfirmation) return showStatus(`Confirmed ${clip.id} as ${voice}.`);
  const leavesSplit = clip.split && clip.split !== getVoiceSplit(voice);
  showStatus(`Gave ${clip.id} to ${voice}.${leavesSplit ? ` It will leave ${clip.split}.` : ""}`);
}

function markClipUnclear(clip) {
  recordEntries([{ clip: clip.id, voice: clip.currentVoice, mark: "unclear" }]);
  showStatus(`Marked ${clip.id} as unclear, which excludes it from evaluation.`);
}

/** Joins two voices. Returns the name that remains: a host's, or else the larger voice's. */
function joinVoices(first, second) {
  const getRank = (voice) => isHostVoice(voice) * clips.length + getVoiceClips(voice).length;
  const [voice, join] = getRank(first) > getRank(second) ? [first, second] : [second, first];
  recordEntries([{ join, voice }]);
  showStatus(`Joined ${join} to ${voice}.${describeRemovedClips(voice)}`);
  return voice;
}

/** Returns an unused name that `sep28k build` accepts as a new voice, based on `text`. */
function createNewVoiceName(text) {
  const usedNames = new Set([...clipsByVoice.keys()].map(normalizeText));
  const base = NEW_VOICE_PREFIX + text.trim().replace(/^new[_ ]/i, "").replace(/\s+/g, " ");
  let name = base;
  for (let number = 2; usedNames.has(normalizeText(name)); number++) name = `${base}_${number}`;
  return name;
}

/**
 * Returns the handlers of the keys C, U, G and J. The first three decide on `getClip()` and then
 * call `onClipEdit()`. J joins `getVoice()` with another voice and calls `onJoin(remainingVoice)`.
 */
function createEditKeys({
  getClip = getCurrentClip,
  getVoice = () => getClip()?.currentVoice,
  onClipEdit = advanceToNextClip,
  onJoin = refreshView,
} = {}) {
  const requireClip = (handler) => () =>
    getClip()?.voice ? handler(getClip()) : showStatus("Choose a clip with a speaker label first.");
  const assignAndContinue = (clip, voice) => {
    assignClip(clip, voice);
    onClipEdit();
  };
  return {
    c: requireClip((clip) => assignAndContinue(clip, clip.currentVoice)),
    u: requireClip((clip) => {
      markClipUnclear(clip);
      onClipEdit();
    }),
    g: requireClip((clip) =>
      openVoicePicker({
        title: `Give ${clip.id} to`,
        excludedVoice: clip.currentVoice,
        nearbyClips: labelledClips.filter((other) => other.episodeName === clip.episodeName),
        getNewVoice: (query) => createNewVoiceName(query.trim() || clip.id),
        onChoose: (voice) => assignAndContinue(clip, voice),
      }),
    ),
    j() {
      const voice = getVoice();
      if (!clipsByVoice.has(voice)) return showStatus("Choose a voice that has clips first.");
      const groups = new Set(getVoiceClips(voice).map((clip) => clip.group));
      const episodes = new Set(getVoiceClips(voice).map((clip) => clip.episodeName));
      openVoicePicker({
        title: `${voice} is the same person as`,
        excludedVoice: voice,
        nearbyClips: labelledClips.filter((clip) => (clip.group && groups.has(clip.group)) || episodes.has(clip.episodeName)),
        onChoose: (other) => onJoin(joinVoices(voice, other)),
      });
    },
  };
}

/** Lists the voices of `nearbyClips` first. With `getNewVoice`, it also offers a new voice. */
function openVoicePicker({ title, excludedVoice, nearbyClips, getNewVoice, onChoose }) {
  const [dialog, search] = [getElement("picker"), getElement("picker-search")];
  const nearbyVoices = [...groupBySize(nearbyClips, (clip) => clip.currentVoice).keys()];
  let voices = [];
  let selectedIndex = 0;
  const chooseVoice = (voice) => {
    dialog.close();
    onChoose(voice);
  };
  const renderOptions = () => {
    const options = voices.map((voice, index) => {
      const [isSelected, onclick] = [index === selectedIndex, () => chooseVoice(voice)];
      if (clipsByVoice.has(voice)) return createVoiceOption(voice, isSelected, onclick);
      return createOption(isSelected, onclick, voice, createDetail("A new voice"));
    });
    getElement("picker-list").replaceChildren(...(options.length ? options : [createDetail("No voice matches.")]));
    options[selectedIndex]?.scrollIntoView({ block: "nearest" });
  };
  search.oninput = () => {
    const matches = new Set(searchVoices(search.value));
    const nearby = nearbyVoices.filter((voice) => matches.has(voice) && voice !== excludedVoice);
    voices = [...new Set([...nearby, ...matches])].filter((voice) => voice !== excludedVoice).slice(0, MAX_PICKER_OPTIONS);
    if (getNewVoice) voices.splice(search.value.trim() ? voices.length : nearby.length, 0, getNewVoice(search.value));
    selectedIndex = 0;
    renderOptions();
  };
  search.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step && event.key !== "Enter") return;
    event.preventDefault();
    event.stopPropagation();
    if (!voices.length) return;
    if (!step) return chooseVoice(voices[selectedIndex]);
    selectedIndex = clampIndex(selectedIndex + step, voices.length);
    renderOptions();
    playTracks(selectTypicalClips(voices[selectedIndex], 3).map((clip) => ({ clip })));
  };
  getElement("picker-title").textContent = title;
  search.value = "";
  search.placeholder = `Voice, show, episode or clip id${getNewVoice ? ", or a new name" : ""}`;
  dialog.showModal();
  search.oninput();
}
