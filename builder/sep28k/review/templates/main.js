// View switching, keyboard handling and start-up. A button with `data-key` acts like that key.

const views = {
  errors: errorsView,
  hosts: hostsView,
  voices: voicesView,
  queue: queueView,
  decisions: decisionsView,
  blind: blindView,
};
const tabs = [...document.querySelectorAll("[data-view]")];

function showView(name) {
  stopPlayback();
  showStatus();
  activeView = views[name];
  for (const tab of tabs) {
    tab.ariaCurrent = tab.dataset.view === name;
    getElement(tab.dataset.view).hidden = tab.dataset.view !== name;
  }
  getElement("toolbar").hidden = activeView === blindView || !labelledClips.length;
  history.replaceState(null, "", `#/${name}`);
  resetView();
}

const globalKeys = {
  ...Object.fromEntries(tabs.map(({ dataset }) => [dataset.key, () => showView(dataset.view)])),
  z: undoLastEntry,
  d: downloadCorrections,
  i: () => getElement("import-file").click(),
  a: () => playRow(getCurrentButton()?.closest(".row")),
  " ": () => getCurrentButton()?.click(),
  escape: () => stopPlayback(),
  arrowleft: () => moveCurrentButton(0, -1),
  arrowright: () => moveCurrentButton(0, 1),
  arrowup: () => moveCurrentButton(-1, 0),
  arrowdown: () => moveCurrentButton(1, 0),
};
const getKeyHandler = (key) => activeView.keys[key] ?? globalKeys[key];

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || getElement("picker").open) return;
  if (event.target.matches("input")) return;
  const key = event.key.toLowerCase();
  if (!getKeyHandler(key) || (key === " " && event.target.matches("button:not(.clip)"))) return;
  event.preventDefault();
  // A held key must not decide on clips that have not been played.
  if (!event.repeat || key.startsWith("arrow")) getKeyHandler(key)();
});
document.addEventListener("click", (event) => {
  const key = event.target.closest("[data-key]")?.dataset.key;
  if (key) getKeyHandler(key)();
});
getElement("import-file").addEventListener("change", async ({ target }) => {
  if (target.files.length) await importCorrectionsFile(target.files[0]);
  target.value = "";
});
addEventListener("storage", () => {
  updateVoices();
  refreshView();
});

updateVoices();
if (content.previousStorageKeys) migratePreviousWork();
warnAboutMissingWork();
const preferredViews = [location.hash.slice(2), "errors", clips.some((clip) => clip.isHost) && "hosts", "voices"];
showView(preferredViews.find((name) => tabs.some((tab) => tab.dataset.view === name)));
