// A system's errors by label and kind, most confident first.

const errorsState = { groupIndex: 0, pageIndex: 0 };

function createErrorRow({ index, score, threshold, votes, allVotes }) {
  const clip = clips[index];
  const label = [
    createStrong(score === null ? "No score" : `Score ${score.toFixed(3)}`),
    votes !== null && createDetail(`${votes} of ${formatCount(content.raterCount, "vote")}`),
    threshold !== null && createDetail(`Threshold ${threshold > 1e30 ? "never met" : threshold}`),
  ];
  const details = createElement(
    "div",
    {},
    createDetail(`${clip.id}, speaker ${clip.currentVoice ?? "unknown"}`),
    createDetail(`All votes: ${allVotes || "none"}`),
  );
  return createRow(label, [createClipButton(clip)], details);
}

function selectErrorGroup(index) {
  Object.assign(errorsState, { groupIndex: clampIndex(index, content.errorGroups.length), pageIndex: 0 });
  resetView();
  scrollTo(0, 0);
  getCurrentButton()?.click();
}

const errorsView = {
  render() {
    const options = content.errorGroups.map(({ label, kind, count }, index) =>
      createOption(index === errorsState.groupIndex, () => selectErrorGroup(index), label, createDetail(formatCount(count, kind))),
    );
    getElement("error-list").replaceChildren(...options);
    const group = content.errorGroups[errorsState.groupIndex];
    if (!group) return getElement("errors-card").replaceChildren(createCard(["The system made no errors"]));
    const page = getPage(group.errors, errorsState.pageIndex);
    errorsState.pageIndex = page.index;
    const missingCount = group.count - group.errors.length;
    const details = [page.range, missingCount && `${missingCount.toLocaleString("en")} more without audio`];
    getElement("errors-card").replaceChildren(
      createCard([`${group.label}: ${group.kind}s`, createDetail(details.filter(Boolean).join("; "))], ...page.items.map(createErrorRow)),
    );
  },
  keys: {
    ...createEditKeys(),
    ...createPagingKeys(errorsState),
    "]": () => selectErrorGroup(errorsState.groupIndex + 1),
    "[": () => selectErrorGroup(errorsState.groupIndex - 1),
  },
};
