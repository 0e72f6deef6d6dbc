// DOM components. Users' text only ever becomes a text node.

/** Creates an element. Falsy children are skipped. */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const createDetail = (text) => createElement("p", { className: "detail" }, text);
const createStrong = (text) => createElement("strong", {}, text);
const createActions = (...buttons) => createElement("div", { className: "actions" }, ...buttons);

const showStatus = (...message) => getElement("status").replaceChildren(...message);

/** Adds a dismissible notice, unless the same one is already shown. */
function showNotice(message) {
  const notices = getElement("notices");
  if (notices.textContent.includes(message)) return;
  const dismiss = createElement("button", { onclick: () => notice.remove() }, "Dismiss");
  const notice = createElement("p", { className: "notice" }, createElement("span", {}, message), dismiss);
  notices.append(notice);
}

function createSplitBadge(split) {
  const style = ["train", "validation", "test"].includes(split) ? split : "";
  return createElement("span", { className: `badge ${style}` }, split ?? "in no split");
}

/** Creates a button that has the same effect as pressing `key`. */
function createKeyButton(key, label, className = "") {
  const keyLabel = createElement("kbd", {}, key.toUpperCase());
  const button = createElement("button", { className }, keyLabel, ` ${label}`);
  button.dataset.key = key;
  return button;
}

/** Creates an entry of a selection list. */
function createOption(isSelected, onclick, ...children) {
  return createElement("button", { className: "option", onclick, ariaCurrent: isSelected }, ...children);
}

function createRow(label, clipButtons, ...trailing) {
  const items = clipButtons.length ? clipButtons : [createDetail("None with audio.")];
  return createElement(
    "div",
    { className: "row" },
    createElement("div", {}, ...label.filter(Boolean)),
    createElement("div", { className: "clips" }, ...items, ...trailing),
  );
}

function createCard([title, ...details], ...body) {
  const header = createElement("header", {}, createElement("h2", {}, title), ...details);
  return createElement("div", { className: "card" }, header, ...body);
}

/** Creates a button that plays `track.clip`. See `playTracks` for a track's fields. */
function createTrackButton(track, properties, ...children) {
  const button = createElement("button", { className: "clip", ...properties }, ...children);
  tracksByButton.set(button, { ...track, button });
  button.onfocus = () => button !== getCurrentButton() && setCurrentButton(button);
  button.onclick = () => {
    setCurrentButton(button);
    playTracks([tracksByButton.get(button)]);
  };
  return button;
}

/** Creates a clip's button. A decision on the clip replaces `caption`. */
function createClipButton(clip, caption = hasShow(clip) ? clip.show : clip.currentVoice) {
  const symbol = clip.currentVoice === clip.voice ? "✓" : "→";
  const decisionCaptions = { confirmed: `${symbol} ${clip.currentVoice}`, unclear: "unclear" };
  return createTrackButton(
    { clip },
    { className: `clip ${isDecided(clip) ? clip.decision : ""}`, title: clip.id },
    createElement("span", {}, hasShow(clip) ? `Ep. ${clip.episode}` : clip.id),
    createElement("small", {}, decisionCaptions[clip.decision] ?? caption),
  );
}

const PAGE_LENGTH = 50;

/** Returns the items of page `pageIndex`, the clamped index, and a description of the range. */
function getPage(items, pageIndex) {
  const index = clampIndex(pageIndex, Math.ceil(items.length / PAGE_LENGTH));
  const start = index * PAGE_LENGTH;
  const pageItems = items.slice(start, start + PAGE_LENGTH);
  const range = `${start + 1} to ${start + pageItems.length} of ${items.length.toLocaleString("en")}`;
  return { index, items: pageItems, range: pageItems.length ? range : "" };
}
