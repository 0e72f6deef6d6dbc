// The listener's decisions, newest first. Each can be played, changed or removed.

const decisionsState = { pageIndex: 0 };

function createDecisionRow(entry) {
  const onclick = () => {
    removeDecision(entry);
    refreshView();
  };
  const removeButton = createElement("button", { className: "trailing remove", onclick }, "Remove");
  if (entry.join) {
    const joinedClips = labelledClips.filter((clip) => [clip.voice, clip.previousVoice].includes(entry.join));
    const playable = joinedClips.filter((clip) => clip.file);
    const buttons = (playable.length ? playable : joinedClips).slice(0, 3).map((clip) => createClipButton(clip));
    return createRow([createStrong(entry.join), createDetail(`Joined to ${entry.voice}`)], buttons, removeButton);
  }
  const clip = clipsById.get(entry.clip);
  const label = [createStrong(entry.clip), createDetail(clip ? describeLabel(clip) : "Not in this release")];
  return createRow(label, clip ? [createClipButton(clip)] : [], removeButton);
}

const decisionsView = {
  render() {
    const page = getPage(listDecisions(), decisionsState.pageIndex);
    decisionsState.pageIndex = page.index;
    const title = page.items.length ? "Your decisions" : "There are no decisions yet";
    getElement("decisions-card").replaceChildren(
      createCard([title, createDetail(page.range)], ...page.items.map(createDecisionRow)),
    );
  },
  keys: {
    ...createEditKeys({ onClipEdit: refreshView }),
    ...createPagingKeys(decisionsState),
    x: () => getCurrentButton()?.closest(".row").querySelector(".remove").click(),
  },
};
