// The listener's decisions: an append-only log in localStorage, replayed over the release's labels.
//
// The entries are a stored format:
//   {clip, voice, mark}  assigns a clip; `mark` is "confirmed" or "unclear"
//   {join, voice}        moves every clip of the voice `join` to `voice`
//   {remove: [indices]}  cancels earlier entries
// The last entry of a batch has `batchSize`, so that one undo reverts the batch.

/** Opens a list in localStorage. It is read on every use, because another tab may change it. */
function openStoredList(key) {
  let unsavedList = null;
  return {
    read() {
      try {
        return unsavedList ?? JSON.parse(localStorage.getItem(key)) ?? [];
      } catch {
        return [];
      }
    },
    write(list) {
      try {
        localStorage.setItem(key, JSON.stringify(list));
        unsavedList = null;
      } catch {
        unsavedList = list;
        showNotice("This browser cannot save your work. Download it before you close the page.");
      }
    },
  };
}

// Each labelling has its own log, because the same voice id may mean another person in another.
const LOG_PREFIX = "sep28k-review/1/work/";
const BLIND_PREFIX = "sep28k-review/1/blind/";
const decisionLog = openStoredList(LOG_PREFIX + content.storageKeys.log);

/** Each voice's clips after the decisions, largest voice first. */
let clipsByVoice = new Map();

const isDecided = (clip) => clip.decision === "confirmed" || clip.decision === "unclear";

/** Returns the entries that have not been cancelled, each with its `index` in `log`. */
function getActiveEntries(log = decisionLog.read()) {
  const cancelled = new Set(log.flatMap((entry) => entry.remove ?? []));
  const indexed = log.map((entry, index) => ({ ...entry, index }));
  return indexed.filter((entry) => !entry.remove && !cancelled.has(entry.index));
}

/** Returns the joins and each clip's last entry, newest first. */
function listDecisions() {
  const byTarget = Map.groupBy(getActiveEntries().reverse(), (entry) => entry.clip ?? entry.index);
  return [...byTarget.values()].map(([latest]) => latest);
}

/** Replays `entries` over the labels in `clip[field]`. Returns the state of each affected clip. */
function replayEntries(entries, field) {
  const states = new Map();
  const groups = Map.groupBy(labelledClips, (clip) => clip[field]);
  const members = new Map([...groups].map(([voice, group]) => [voice, new Set(group)]));
  const moveClip = (clip, state) => {
    members.get(states.get(clip)?.voice ?? clip[field])?.delete(clip);
    members.set(state.voice, (members.get(state.voice) ?? new Set()).add(clip));
    states.set(clip, state);
  };
  for (const { clip: clipId, join, voice, mark } of entries) {
    for (const clip of [...((join && members.get(join)) || [])]) {
      const previous = states.get(clip);
      const isReassigned = previous?.isReassigned ?? false;
      moveClip(clip, { voice, decision: previous?.decision ?? clip.releaseDecision ?? "joined", isReassigned });
    }
    const clip = clipsById.get(clipId);
    if (!clip?.voice) continue;
    const previous = states.get(clip) ?? { voice: clip[field], isReassigned: false };
    const isReassigned = voice !== clip[field] && (previous.isReassigned || voice !== previous.voice);
    moveClip(clip, { voice, decision: mark, isReassigned });
  }
  return states;
}

/** Sets each clip's `currentVoice`, `decision` and `isReassigned` from the log. */
function updateVoices() {
  const states = replayEntries(getActiveEntries(), "voice");
  for (const clip of clips) {
    const state = states.get(clip);
    clip.currentVoice = state?.voice ?? clip.voice;
    clip.decision = state?.decision ?? clip.releaseDecision;
    clip.isReassigned = state?.isReassigned ?? false;
  }
  clipsByVoice = groupBySize(labelledClips, (clip) => clip.currentVoice);
  const count = listDecisions().length;
  getElement("decision-count").textContent = count ? formatCount(count, "decision") : "";
}

/** Appends `entries` to the log as one undo step. */
function recordEntries(entries) {
  const batch = entries.length > 1 ? entries.with(-1, { ...entries.at(-1), batchSize: entries.length }) : entries;
  decisionLog.write([...decisionLog.read(), ...batch]);
  updateVoices();
}

/** Runs `changeLog`, and shows `message` unless the corrections stay the same. */
function reportLogChange(changeLog, message) {
  const before = formatCorrections();
  changeLog();
  const isUnchanged = formatCorrections() === before;
  showStatus(isUnchanged ? `${message} No label changed; this release may already contain it.` : message);
}

/** Cancels a join, or every decision on a clip. */
function removeDecision({ clip, join, index }) {
  const entries = getActiveEntries().filter((entry) => (clip ? entry.clip === clip : entry.index === index));
  const remove = entries.map((entry) => entry.index);
  reportLogChange(() => recordEntries([{ remove }]), `Removed the decision on ${clip ?? join}.`);
}

function undoLastEntry() {
  const log = decisionLog.read();
  const last = log.at(-1);
  if (!last) return showStatus("There is nothing to undo.");
  let subject = `the decision on ${last.join ?? last.clip}`;
  if (last.remove) subject = "the removal";
  if (last.batchSize) subject = `the import of ${formatCount(last.batchSize, "decision")}`;
  reportLogChange(() => {
    decisionLog.write(log.slice(0, -(last.batchSize ?? 1)));
    updateVoices();
  }, `Undid ${subject}.`);
  activeView.reveal?.(last);
  refreshView();
}
