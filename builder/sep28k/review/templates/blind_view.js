// "Same voice or not?" on pairs that are sampled independently, without regard to their labels.
// Each answer is therefore one Bernoulli trial, and Wilson's interval applies.

const ROUND_LENGTH = 40;
const SAME_EPISODE_PROBABILITY = 0.25;

/**
 * A trial has the clip indices `a` and `b`, then an `answer`, and `isFinal` once a result has
 * included it. Only the last trial can lack an answer.
 */
const trialLog = openStoredList(BLIND_PREFIX + content.storageKeys.blind);
const blindState = { isResultShown: false, pairKey: "", playedSides: new Set() };

const hasOpenTrial = (trials) => trials.length > 0 && !trials.at(-1).answer;
const listAnsweredTrials = () => trialLog.read().filter((trial) => trial.answer);
const isSameVoice = ({ a, b }, voiceField) => clips[a][voiceField] === clips[b][voiceField];

/** Returns the indices of the playable speech clips whose show has at least two of them. */
function listEligibleIndices() {
  const isEligible = (clip) => clip.file && clip.isSpeech && labellings.every(({ voiceField }) => clip[voiceField]);
  const indices = [...clips.keys()].filter((index) => isEligible(clips[index]));
  return [...Map.groupBy(indices, (index) => clips[index].show).values()].filter((group) => group.length > 1).flat();
}

function samplePair(indices) {
  const a = sampleItem(indices);
  const sameShow = indices.filter((b) => b !== a && clips[b].show === clips[a].show);
  const isSameEpisode = Math.random() < SAME_EPISODE_PROBABILITY;
  const preferred = sameShow.filter((b) => (clips[b].episode === clips[a].episode) === isSameEpisode);
  return { a, b: sampleItem(preferred.length ? preferred : sameShow) };
}

function computeWilsonInterval(successCount, count) {
  const z = 1.96;
  const centre = (successCount + z ** 2 / 2) / (count + z ** 2);
  const radius = (z * Math.sqrt((successCount * (count - successCount)) / count + z ** 2 / 4)) / (count + z ** 2);
  return [Math.max(centre - radius, 0), Math.min(centre + radius, 1)];
}

function createAgreementCell(trials, voiceField) {
  if (!trials.length) return createElement("td", {}, "–");
  const agreed = trials.filter((trial) => isSameVoice(trial, voiceField) === (trial.answer === "same")).length;
  const interval = computeWilsonInterval(agreed, trials.length).map(formatPercent).join(" to ");
  const detail = createDetail(`${interval}; ${agreed} of ${trials.length}`);
  return createElement("td", {}, createStrong(formatPercent(agreed / trials.length)), detail);
}

function createAgreementTable(trials) {
  const filtersByTitle = {
    "Agrees with you": () => true,
    "Where it says one voice": isSameVoice,
    ...(content.hasPublishedLabels && {
      "Where the two differ": (trial) => isSameVoice(trial, "voice") !== isSameVoice(trial, "publishedVoice"),
    }),
  };
  const headers = ["Labels", ...Object.keys(filtersByTitle)].map((title) => createElement("th", {}, title));
  const rows = labellings.map(({ title, voiceField }) => {
    const cells = Object.values(filtersByTitle).map((isIncluded) =>
      createAgreementCell(trials.filter((trial) => isIncluded(trial, voiceField)), voiceField),
    );
    return createElement("tr", {}, createElement("td", {}, title), ...cells);
  });
  return createElement("table", {}, createElement("tr", {}, ...headers), ...rows);
}

function createResultCard() {
  const answered = listAnsweredTrials();
  const decided = answered.filter((trial) => trial.answer !== "unsure");
  const formatAudioShare = (group) => formatPercent(group.filter((clip) => clip.isLabelledFromAudio).length / group.length);
  const sampleShare = formatAudioShare(listEligibleIndices().map((index) => clips[index]));
  const corpusShare = formatAudioShare(labelledClips);
  const isMidRound = answered.length % ROUND_LENGTH > 0;
  const notes = [
    "Intervals are 95% Wilson intervals, for your answers on the clips that you have.",
    isMidRound && "This is an interim result: if it decides when you stop, the intervals are too narrow.",
    answered.length > decided.length && `Excluded because you could not tell: ${formatCount(answered.length - decided.length, "pair")}.`,
    `Labels that never say "one voice" would get ${decided.filter((trial) => trial.answer === "different").length} of ${decided.length}.`,
    sampleShare !== corpusShare &&
      `Labels made from a clip's own audio are more accurate: ${sampleShare} of your clips have them, and ${corpusShare} of the corpus.`,
  ];
  return createCard(
    [`Your result, from ${formatCount(answered.length, "pair")}`],
    createAgreementTable(decided),
    createDetail(notes.filter(Boolean).join(" ")),
    createActions(createKeyButton("n", isMidRound ? "Continue" : "Next round", "primary"), createKeyButton("d", "Download answers")),
  );
}

function createQuestionCard(trials) {
  const { a, b } = trials.at(-1);
  const answeredCount = (trials.length - 1) % ROUND_LENGTH;
  if (blindState.pairKey !== `${a} ${b}`) Object.assign(blindState, { pairKey: `${a} ${b}`, playedSides: new Set() });
  const createSideButton = (index, side) =>
    createTrackButton({ clip: clips[index], onplay: () => blindState.playedSides.add(side) }, {}, createElement("span", {}, side));
  const progress = createElement("progress", { max: ROUND_LENGTH, value: answeredCount });
  return createCard(
    ["Is this one voice?", createDetail(`${answeredCount + 1} of ${ROUND_LENGTH}`), progress],
    createRow([], [createSideButton(a, "First"), createSideButton(b, "Second")]),
    createActions(
      createKeyButton("a", "Play both"),
      createKeyButton("1", "Same voice"),
      createKeyButton("2", "Different voices"),
      createKeyButton("3", "Cannot tell"),
      createKeyButton("z", "Back"),
      trials.length > 1 && createKeyButton("r", "Result so far"),
    ),
  );
}

/** Saves `trials`, and plays the last one if it is unanswered. */
function continueTest(trials) {
  trialLog.write(trials);
  blindState.isResultShown = false;
  showStatus();
  resetView();
  playRow(queryView(".row")[0]);
}

function recordAnswer(answer) {
  const trials = trialLog.read();
  if (!hasOpenTrial(trials) || blindState.isResultShown) return;
  if (answer !== "unsure" && blindState.playedSides.size < 2) return showStatus("Play both clips first.");
  trials.at(-1).answer = answer;
  continueTest(trials.length % ROUND_LENGTH ? [...trials, samplePair(listEligibleIndices())] : trials);
}

/** Reopens the previous trial, unless a result has already included it. */
function undoAnswer() {
  const trials = trialLog.read();
  if (!hasOpenTrial(trials) || trials.length < 2) return;
  const { a, b, isFinal } = trials.at(-2);
  if (isFinal || trials.length % ROUND_LENGTH === 1) return showStatus("An answer is final once you have seen its result.");
  continueTest([...trials.slice(0, -2), { a, b }]);
}

function showResult() {
  if (!listAnsweredTrials().length) return showStatus("There are no answers yet.");
  trialLog.write(trialLog.read().map((trial) => (trial.answer ? { ...trial, isFinal: true } : trial)));
  blindState.isResultShown = true;
  stopPlayback();
  resetView();
}

function downloadAnswers() {
  showResult();
  if (!blindState.isResultShown) return;
  const labelColumns = labellings.map(({ voiceField }) => (voiceField === "voice" ? "speaker" : "published_speaker"));
  const header = ["first_clip", "second_clip", "answer", ...labelColumns.map((column) => `same_${column}`)];
  const rows = listAnsweredTrials().map((trial) => [
    ...[clips[trial.a].id, clips[trial.b].id, trial.answer],
    ...labellings.map(({ voiceField }) => isSameVoice(trial, voiceField)),
  ]);
  downloadCsv("blind-test.csv", formatCsv([header, ...rows]));
  showStatus("Saved blind-test.csv.");
}

const blindView = {
  render() {
    const indices = listEligibleIndices();
    if (!indices.length) return getElement("trial").replaceChildren(createDetail("No show has two clips with audio."));
    if (!trialLog.read().length) trialLog.write([samplePair(indices)]);
    const trials = trialLog.read();
    const isAsking = hasOpenTrial(trials) && !blindState.isResultShown;
    getElement("trial").replaceChildren(isAsking ? createQuestionCard(trials) : createResultCard());
  },
  keys: {
    1: () => recordAnswer("same"),
    2: () => recordAnswer("different"),
    3: () => recordAnswer("unsure"),
    n() {
      const trials = trialLog.read();
      if (trials.length) continueTest(hasOpenTrial(trials) ? trials : [...trials, samplePair(listEligibleIndices())]);
    },
    r: showResult,
    z: undoAnswer,
    d: downloadAnswers,
    i() {},
  },
};
