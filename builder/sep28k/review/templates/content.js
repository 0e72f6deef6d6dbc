// The page's embedded data, and helpers for collections and text.

const getElement = (id) => document.getElementById(id);
const content = JSON.parse(getElement("content").textContent);

/** One object per clip. `voice` is the release's label; `updateVoices` sets `currentVoice`. */
const clips = content.columns.id.values.map(() => ({}));
for (const [name, { values, codes }] of Object.entries(content.columns)) {
  clips.forEach((clip, index) => (clip[name] = values[codes ? codes[index] : index] ?? null));
}
for (const clip of clips) clip.episodeName = `${clip.show} ${clip.episode}`;
const clipsById = new Map(clips.map((clip) => [clip.id, clip]));
const labelledClips = clips.filter((clip) => clip.voice !== null);

/** A corpus without shows has the show "unknown", and generated episode ids. */
const hasShow = (clip) => clip.show !== "unknown";

/** Returns a Map from key to items, with the largest group first. */
function groupBySize(items, getKey) {
  return new Map([...Map.groupBy(items, getKey)].sort((a, b) => b[1].length - a[1].length));
}

/** Returns the most frequent key other than null, or null if there is none. */
function findMostCommon(items, getKey) {
  return [...groupBySize(items, getKey).keys()].find((key) => key !== null) ?? null;
}

const sampleItem = (items) => items[Math.floor(Math.random() * items.length)];
const clampIndex = (index, length) => Math.max(0, Math.min(index, length - 1));

function shuffleItems(items) {
  const keyed = items.map((item) => [Math.random(), item]);
  return keyed.sort((a, b) => a[0] - b[0]).map(([, item]) => item);
}

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (share) => `${Math.round(100 * share)}%`;

/** Removes case, accents and surrounding whitespace, for searching. */
const normalizeText = (text) => text.trim().normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
