// The texts that cannot be read: those that are cut, off to the side or tiny. A graph may scroll.
(() => {
  const [texts, found] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), []];
  while (texts.nextNode()) {
    const [text, range] = [texts.currentNode, new Range()];
    range.selectNodeContents(text);
    const box = range.getBoundingClientRect();
    if (box.width === 0) continue;
    const node = text.parentElement.closest(".node")?.querySelector("rect");
    const frames = node ? [node] : [document.documentElement];
    for (let it = text.parentElement; it && !node; it = it.parentElement) {
      if (it.matches("td") || getComputedStyle(it).overflowX !== "visible") frames.push(it);
    }
    const isCut = frames.map((it) => it.getBoundingClientRect()).some((it) => box.left < it.left - 1 || box.right > it.right + 1);
    if (isCut || box.height < 11 || text.data.endsWith("…")) found.push(text.data);
  }
  return found;
})();
