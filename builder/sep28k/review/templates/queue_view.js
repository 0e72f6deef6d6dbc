// One likely labelling error at a time, beside its voice and the other candidates.

const CLIPS_PER_CANDIDATE = 5;
const queue = content.queue.map(([index, candidates]) => ({ clip: clips[index], candidates }));
let queueIndex = null;

const getQueuedClip = () => queue[queueIndex]?.clip;

/** Returns the other candidates for the queued clip. A joined voice appears under its new name. */
function listCandidates() {
  const { clip, candidates } = queue[queueIndex];
  const resolveVoice = (voice) =>
    clipsByVoice.has(voice) ? voice : (clips.find((other) => other.voice === voice && !other.isReassigned)?.currentVoice ?? voice);
  return [...new Set([clip.voice, ...candidates].map(resolveVoice))].filter((voice) => voice !== clip.currentVoice);
}

function createCandidateRow(voice, key, action) {
  const [clip, split] = [getQueuedClip(), getVoiceSplit(voice)];
  const leavesSplit = voice !== clip.currentVoice && clip.split && split && split !== clip.split;
  return createRow(
    [
      ...[createStrong(voice), " ", createSplitBadge(split), createDetail(describeVoice(voice))],
      leavesSplit && createDetail(`The clip would leave ${clip.split}`),
    ],
    selectTypicalClips(voice, CLIPS_PER_CANDIDATE, clip).map((other) => createClipButton(other)),
    createKeyButton(key, action, "trailing"),
  );
}

/** Describes a clip's current label, and the decision that led to it. */
function describeLabel(clip) {
  if (clip.decision === "unclear") return `Marked as unclear; labelled ${clip.currentVoice}`;
  if (clip.isReassigned) return `Given to ${clip.currentVoice}; was ${clip.voice}`;
  if (clip.decision === "confirmed") return `Confirmed as ${clip.currentVoice}`;
  const confidence = clip.confidence === null ? "" : `, ${formatPercent(clip.confidence)} confident`;
  return `Labelled ${clip.currentVoice}${confidence}`;
}

/** Returns the index of the next undecided clip, wrapping around; the queue's length if none. */
function findUndecidedIndex(start) {
  const findFrom = (minIndex) => queue.findIndex(({ clip }, index) => index >= minIndex && !isDecided(clip));
  return [findFrom(start), findFrom(0), queue.length].find((index) => index >= 0);
}

function showQueuedClip(index) {
  queueIndex = clampIndex(index, queue.length + 1);
  resetView();
  getCurrentButton()?.click();
}

const showNextUndecided = () => showQueuedClip(findUndecidedIndex(queueIndex + 1));

function assignToCandidate(number) {
  const voice = getQueuedClip() && listCandidates()[number - 1];
  if (!voice) return;
  assignClip(getQueuedClip(), voice);
  showNextUndecided();
}

const queueView = {
  render() {
    queueIndex ??= findUndecidedIndex(0);
    const progress = createDetail(`${queue.filter(({ clip }) => isDecided(clip)).length} decided`);
    const clip = getQueuedClip();
    if (!clip) {
      const title = queue.length ? "The end of the queue" : "No clip with audio has an uncertain label";
      return getElement("queue-card").replaceChildren(createCard([title, progress]));
    }
    const subject = createRow(
      [createStrong("Who is this?"), " ", createSplitBadge(clip.split), createDetail(describeLabel(clip))],
      [createClipButton(clip)],
      createDetail(clip.id),
    );
    subject.classList.add("subject");
    getElement("queue-card").replaceChildren(
      createCard(
        [`${queueIndex + 1} of ${queue.length}`, progress],
        subject,
        createCandidateRow(clip.currentVoice, "c", "Confirm"),
        ...listCandidates().map((voice, index) => createCandidateRow(voice, String(index + 1), "Give")),
      ),
    );
  },
  reveal(entry) {
    const index = queue.findIndex(({ clip }) => clip.id === entry.clip);
    if (index < 0) return;
    queueIndex = index;
    resetView();
  },
  keys: {
    ...createEditKeys({ getClip: getQueuedClip, onClipEdit: showNextUndecided, onJoin: () => showQueuedClip(queueIndex) }),
    ...Object.fromEntries([1, 2, 3, 4, 5].map((number) => [number, () => assignToCandidate(number)])),
    n: () => showQueuedClip(queueIndex + 1),
    p: () => showQueuedClip(queueIndex - 1),
  },
};
