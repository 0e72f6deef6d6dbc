// Export and import of corrections, and migration of work that was saved for other labels.

const CORRECTION_COLUMNS = ["clip_id", "speaker", "was", "decision"];
const NEW_VOICE_PREFIX = "new_";
const MAX_IMPORT_MEGABYTES = 50;

/** Returns the file for `sep28k build --corrections`. With `was`, it can refuse other labels. */
function formatCorrections() {
  const rows = labelledClips
    .filter((clip) => clip.decision)
    .map((clip) => [clip.id, clip.currentVoice, clip.releaseDecision ? "" : clip.voice, clip.decision]);
  return rows.length ? formatCsv([CORRECTION_COLUMNS, ...rows]) : "";
}

function downloadCorrections() {
  const text = formatCorrections();
  if (!text) return showStatus("There are no corrections yet.");
  downloadCsv("corrections.csv", text);
  showStatus(getElement("build-instructions").content.cloneNode(true));
}

/**
 * Maps every valid voice id to its id here. An id of the previous dataset means the voice that now
 * has most of its clips. An id that is in both has that meaning only if `isPreviousDataset`.
 */
function mapVoiceIds(isPreviousDataset) {
  const previous = [...Map.groupBy(labelledClips, (clip) => clip.previousVoice)];
  const successors = previous.map(([voice, group]) => [voice, findMostCommon(group, (clip) => clip.voice)]);
  const current = labelledClips.map((clip) => [clip.voice, clip.voice]);
  return new Map(isPreviousDataset ? [...current, ...successors] : [...successors, ...current]);
}

/** Returns true if the row's `was` is a label that its clip had only in the previous dataset. */
function hasPreviousLabel({ clip_id: clipId, was }) {
  const clip = clipsById.get(clipId);
  return was === clip?.previousVoice && was !== clip.voice && !clip.releaseDecision;
}

/** Maps each clip id in `rows` to its decision. Throws an Error for an invalid row. */
function validateCorrections(rows, isPreviousDataset) {
  const voiceIds = mapVoiceIds(isPreviousDataset);
  const entries = new Map();
  for (const { clip_id: clipId, speaker, was, decision, rowNumber } of rows) {
    const rejectRow = (reason) => {
      throw new Error(`Row ${rowNumber}: ${reason}.`);
    };
    const clip = clipsById.get(clipId);
    const mark = decision.toLowerCase();
    if (!clip?.voice) rejectRow(`'${clipId}' is not a labelled clip of this release`);
    if (!["confirmed", "joined", "unclear"].includes(mark)) rejectRow(`'${decision}' is not a decision`);
    if (was && ![clip.voice, clip.previousVoice].includes(was) && !clip.releaseDecision) {
      rejectRow(`${clipId} is not labelled '${was}' here, so the file is for other speaker labels`);
    }
    if (!voiceIds.has(speaker) && !speaker.startsWith(NEW_VOICE_PREFIX)) {
      rejectRow(`'${speaker}' is not a voice of this release, and does not begin with ${NEW_VOICE_PREFIX}`);
    }
    const voice = mark === "unclear" && speaker === was ? clip.voice : (voiceIds.get(speaker) ?? speaker);
    const earlier = entries.get(clipId) ?? { voice, mark };
    if (earlier.voice !== voice || earlier.mark !== mark) rejectRow(`it contradicts an earlier row for ${clipId}`);
    // A join is about a voice, so it does not apply to a clip that has since left that voice.
    if (mark === "joined" && was && voiceIds.get(was) !== clip.voice) continue;
    entries.set(clipId, { voice, mark, was });
  }
  return entries;
}

/** Returns the joins that the validated `entries` stand for, by the rule of `sep28k build`. */
function findJoins(entries) {
  return [...clipsByVoice].flatMap(([join, group]) => {
    const listed = group.map((clip) => entries.get(clip.id));
    const isComplete = listed.every(Boolean);
    const joined = listed.filter((entry) => entry?.mark === "joined" && (isComplete || entry.was === join));
    const voice = findMostCommon(joined, (entry) => entry.voice);
    return voice && voice !== join ? { join, voice } : [];
  });
}

/** Records the corrections in `rows` that are not yet in effect. Returns the number of entries. */
function importCorrections(rows, isPreviousDataset = rows.some(hasPreviousLabel)) {
  const entries = validateCorrections(rows, isPreviousDataset);
  const joins = findJoins(entries);
  const states = replayEntries([...getActiveEntries(), ...joins], "voice");
  const assignments = [...entries].flatMap(([clipId, { voice, mark }]) => {
    const clip = clipsById.get(clipId);
    const state = states.get(clip) ?? { voice: clip.voice, decision: clip.releaseDecision };
    if (state.voice === voice && (mark === "joined" || state.decision === mark)) return [];
    return { clip: clipId, voice, mark: mark === "joined" ? "confirmed" : mark };
  });
  recordEntries([...joins, ...assignments]);
  return joins.length + assignments.length;
}

async function importCorrectionsFile(file) {
  try {
    if (file.size > MAX_IMPORT_MEGABYTES * 1e6) throw new Error(`It is larger than ${MAX_IMPORT_MEGABYTES} MB.`);
    const text = await file.text();
    if (text.includes("\ufffd")) throw new Error("It is not UTF-8 text; save it as CSV UTF-8.");
    const count = importCorrections(parseCsv(text, CORRECTION_COLUMNS));
    refreshView();
    showStatus(`Imported ${formatCount(count, "new decision")} from ${file.name}.`);
  } catch (error) {
    showStatus(`Nothing was imported from ${file.name}. ${error.message}`);
  }
}

/** Copies the decisions and blind-test answers that were saved for the previous dataset version. */
function migratePreviousWork() {
  const { version, log: logKey, blind: blindKey } = content.previousStorageKeys;
  const previousTrials = openStoredList(BLIND_PREFIX + blindKey).read();
  if (previousTrials.length && !trialLog.read().length) trialLog.write(previousTrials);

  const previousLog = openStoredList(LOG_PREFIX + logKey).read();
  const progress = openStoredList(`sep28k-review/1/migrated/${logKey}/${content.storageKeys.log}`);
  const migratedRows = new Set(progress.read());
  const states = replayEntries(getActiveEntries(previousLog), "previousVoice");
  const rows = [...states].map(([clip, { voice, decision }], index) => (
    { clip_id: clip.id, speaker: voice, was: clip.previousVoice, decision, rowNumber: index + 1 }
  ));
  const getRowKey = (row) => `${row.clip_id} ${row.decision} ${row.speaker}`;
  const newRows = rows.filter((row) => !migratedRows.has(getRowKey(row)));
  if (!newRows.length) return;
  try {
    importCorrections(newRows, true);
    progress.write(rows.map(getRowKey));
    showNotice(
      `Your decisions on ${formatCount(newRows.length, "clip")} of dataset ${version} were copied to ` +
        "this version's labels. Press L to check them. The originals are kept.",
    );
  } catch (error) {
    showNotice(`Your decisions for dataset ${version} are kept, but could not be copied. ${error.message}`);
  }
}

/** Explains why earlier decisions may be missing from this page. */
function warnAboutMissingWork() {
  if (decisionLog.read().length || !labelledClips.length) return;
  if (location.protocol === "file:" && navigator.userAgent.includes("Firefox/")) {
    const isMoved = decodeURIComponent(location.pathname) !== decodeURIComponent(new URL(content.pageUrl).pathname);
    showNotice(
      "Firefox saves decisions separately for each file path. Before you move or rename this page, " +
        "download your corrections (D), and import them afterwards (I)." +
        (isMoved ? ` This page has moved: earlier decisions appear at ${content.pageUrl}.` : ""),
    );
  }
  const ownKeys = [content.storageKeys.log, content.previousStorageKeys?.log].map((key) => LOG_PREFIX + key);
  const isAboutThisCorpus = (entry) => clipsById.has(entry.clip) || clipsByVoice.has(entry.join);
  const otherKeys = listStorageKeys().filter((key) => key.startsWith(LOG_PREFIX) && !ownKeys.includes(key));
  if (otherKeys.some((key) => openStoredList(key).read().some(isAboutThisCorpus))) {
    showNotice(
      "Your earlier decisions on these clips were for other speaker labels, so they do not apply " +
        "here. They are kept, and appear on a page that is written from that release.",
    );
  }
}

function listStorageKeys() {
  try {
    return Object.keys(localStorage);
  } catch {
    return []; // The first decision reports that storage is unavailable.
  }
}
