import { find } from "./dom.js";

/** How near the end, in pixels, counts as being there. */
const NEAR = 24;

/**
 * Keeps the end of the conversation in view as it grows, until the reader scrolls up or starts to select.
 * @returns {(following: boolean) => void} Starts or stops following.
 */
export function followEnd() {
  const scroller = find("#scroller", HTMLElement);
  const button = find("#to-end", HTMLElement);
  const atEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR;
  let following = true;
  let lastTop = 0;

  function settle() {
    if (following) scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
    button.hidden = atEnd();
  }

  /** @param {boolean} wanted */
  function follow(wanted) {
    following = wanted;
    settle();
  }

  scroller.addEventListener("scroll", () => {
    // Content that shrinks also moves the top, but leaves no gap below.
    const gap = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    if (scroller.scrollTop < lastTop && gap > 1) following = false;
    else if (scroller.scrollTop > lastTop && atEnd()) following = true;
    lastTop = scroller.scrollTop;
    button.hidden = following || atEnd();
  });
  document.addEventListener("selectionchange", () => {
    const selection = getSelection();
    if (selection && !selection.isCollapsed && scroller.contains(selection.anchorNode)) following = false;
  });
  // Unfolding finished reasoning should leave its first line in view.
  scroller.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.matches("summary:not(.waiting)")) following = false;
  });
  button.addEventListener("click", () => follow(true));

  const observer = new ResizeObserver(settle);
  observer.observe(scroller);
  observer.observe(find("#thread", HTMLElement));
  return follow;
}
