// Queries about voices, after the listener's decisions.

const getVoiceClips = (voice) => clipsByVoice.get(voice) ?? [];
const isHostVoice = (voice) => getVoiceClips(voice).some((clip) => clip.isHost && clip.voice === voice);

/** The release's voices that have a clip in some split. */
const voicesInSplits = new Set(labelledClips.filter((clip) => clip.split).map((clip) => clip.voice));

/**
 * Returns the split that `sep28k build --corrections` keeps for a voice, or null. It is the split
 * with most of the voice's own and joined clips. Reassigned clips only break ties, and then the
 * later split wins. A voice that the config excludes counts for no split.
 */
function getVoiceSplit(voice) {
  const counted = getVoiceClips(voice).filter((clip) =>
    clip.split ? clip.decision !== "unclear" || clip.split === "train" : !voicesInSplits.has(clip.voice),
  );
  const getWeight = (clip) => (clip.isReassigned ? 0 : clip.split || !clip.isDoubtful ? 1 : 1 / clips.length);
  const tallies = [...Map.groupBy(counted, (clip) => clip.split)].map(([split, group]) => ({
    split,
    weight: group.reduce((sum, clip) => sum + getWeight(clip), 0),
    size: group.length,
    order: content.splitNames.indexOf(split),
  }));
  return tallies.sort((a, b) => b.weight - a.weight || b.size - a.size || b.order - a.order)[0]?.split ?? null;
}

/** Returns a voice's most confident speech clips, spread over its episodes; `nearClip`'s first. */
function selectTypicalClips(voice, maxCount, nearClip) {
  const getRank = (clip) => (clip.decision === "confirmed" ? 2 : (clip.confidence ?? 0)) + 2 * clip.isSpeech;
  const playable = getVoiceClips(voice).filter((clip) => clip.file && clip !== nearClip && clip.decision !== "unclear");
  playable.sort((a, b) => getRank(b) - getRank(a));
  const ranked = [...Map.groupBy(playable, (clip) => clip.episodeName)].flatMap(([episode, group]) =>
    group.slice(0, maxCount).map((clip, index) => [episode === nearClip?.episodeName && index < 2 ? -1 : index, clip]),
  );
  return ranked.sort((a, b) => a[0] - b[0]).slice(0, maxCount).map(([, clip]) => clip);
}

function describeVoice(voice) {
  const voiceClips = getVoiceClips(voice);
  const episodes = new Set(voiceClips.map((clip) => clip.episodeName));
  const location = episodes.size === 1 ? voiceClips[0].episodeName : formatCount(episodes.size, "episode");
  const size = formatCount(voiceClips.length, "clip") + (voiceClips.some(hasShow) ? ` in ${location}` : "");
  return isHostVoice(voice) ? `Host, ${size}` : size;
}

/** Returns the labelled clip whose id or file name is `query`, in any case. */
function findClip(query) {
  const text = query.trim().toLowerCase();
  const names = [text, text.replace(/\.\w+$/, "")];
  return text ? labelledClips.find((clip) => names.includes(clip.id.toLowerCase())) : undefined;
}

/** Returns the voice of the clip `query`, then those whose name, show or episode contains it. */
function searchVoices(query) {
  const text = normalizeText(query);
  const isMatch = ([voice, group]) =>
    !text || [voice, ...new Set(group.map((clip) => clip.episodeName))].some((name) => normalizeText(name).includes(text));
  const matches = [...clipsByVoice].filter(isMatch).map(([voice]) => voice);
  return [...new Set([findClip(query)?.currentVoice, ...matches])].filter(Boolean);
}

function createVoiceOption(voice, isSelected, onclick) {
  return createOption(isSelected, onclick, createSplitBadge(getVoiceSplit(voice)), voice, createDetail(describeVoice(voice)));
}
