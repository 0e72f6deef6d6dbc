// Every view consists of rows of clip buttons. One button is current, and the arrow keys move it.

/** The visible view. It has `render()` and `keys`, and may have `reveal(entry)` for undo. */
let activeView;
const tracksByButton = new WeakMap();

const queryView = (selector) => [...document.querySelectorAll(`section:not([hidden]) ${selector}`)];
const getCurrentButton = () => queryView(".clip.current")[0];
const getCurrentClip = () => tracksByButton.get(getCurrentButton())?.clip;
const listRowButtons = (row) => [...(row?.querySelectorAll(".clip") ?? [])];
const playRow = (row) => playTracks(listRowButtons(row).map((button) => tracksByButton.get(button)));

function setCurrentButton(button, focusOptions) {
  getCurrentButton()?.classList.remove("current");
  button?.classList.add("current");
  button?.focus(focusOptions);
}

/** Renders the view, and makes its first clip current. */
function resetView() {
  activeView.render();
  setCurrentButton(queryView(".clip")[0], { preventScroll: true });
}

/** Renders the view, and keeps the current clip and the focus of an input field. */
function refreshView() {
  const [clip, focused] = [getCurrentClip(), document.activeElement];
  const index = queryView(".clip").indexOf(getCurrentButton());
  activeView.render();
  const buttons = queryView(".clip");
  const nearest = buttons[clampIndex(index, buttons.length)];
  const match = [nearest, ...buttons].find((button) => tracksByButton.get(button)?.clip === clip);
  setCurrentButton(match ?? nearest, { preventScroll: true });
  if (focused?.matches("input")) focused.focus();
}

/** Refreshes the view after a decision, and plays the next clip. */
function advanceToNextClip() {
  refreshView();
  const buttons = queryView(".clip");
  buttons[buttons.indexOf(getCurrentButton()) + 1]?.click();
}

function moveCurrentButton(rowStep, columnStep) {
  const rows = queryView(".row").map(listRowButtons).filter((buttons) => buttons.length);
  const rowIndex = rows.findIndex((buttons) => buttons.includes(getCurrentButton()));
  if (rowIndex < 0) return rows[0]?.[0].click();
  const target = rows[clampIndex(rowIndex + rowStep, rows.length)];
  target[clampIndex(rows[rowIndex].indexOf(getCurrentButton()) + columnStep, target.length)].click();
}

/** Returns the key handlers that change `state.pageIndex`. */
function createPagingKeys(state) {
  const turnPage = (step) => {
    state.pageIndex += step;
    resetView();
    scrollTo(0, 0);
  };
  return { n: () => turnPage(1), p: () => turnPage(-1) };
}
