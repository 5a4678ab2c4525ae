// Changes rendered text in place, so that a reader's selection, focus and sideways scrolling outlive a new token.

/**
 * Makes the children of `parent`, from index `start` on, look like `wanted`.
 * @param {Element} parent
 * @param {ChildNode[]} wanted
 * @param {number} start
 * @param {(present: ChildNode, wanted: ChildNode) => boolean} [custom] Returns true for a pair that it has dealt with.
 */
export function patchChildren(parent, wanted, start, custom) {
  /** @type {ChildNode | null} */
  let present = parent.childNodes[start] ?? null;
  for (const node of wanted) {
    if (!present) {
      parent.append(node);
      continue;
    }
    const target = present;
    present = present.nextSibling;
    if (!custom?.(target, node)) patchNode(target, node, custom);
  }
  while (present) {
    const extra = present;
    present = present.nextSibling;
    extra.remove();
  }
}

/**
 * @param {ChildNode} present
 * @param {ChildNode} wanted
 * @param {Parameters<typeof patchChildren>[3]} custom
 */
function patchNode(present, wanted, custom) {
  if (present instanceof Text && wanted instanceof Text) {
    if (!wanted.data.startsWith(present.data)) present.data = wanted.data;
    else if (wanted.length > present.length) present.appendData(wanted.data.slice(present.length));
  } else if (present instanceof Element && wanted instanceof Element && sameTag(present, wanted)) {
    patchChildren(present, [...wanted.childNodes], 0, custom);
  } else {
    present.replaceWith(wanted);
  }
}

/**
 * @param {Element} one
 * @param {Element} other
 */
function sameTag(one, other) {
  const names = one.getAttributeNames();
  return one.tagName === other.tagName && names.length === other.getAttributeNames().length &&
    names.every((name) => one.getAttribute(name) === other.getAttribute(name));
}

/**
 * Runs `change`. If that replaces the nodes that hold an end of the selection, the end returns to the same count
 * of characters from the start of `root`.
 * @param {Element} root
 * @param {() => void} change
 */
export function keepingSelection(root, change) {
  const selection = getSelection();
  if (!selection || selection.isCollapsed) return change();
  const ends = () => /** @type {[Node, number][]} */ ([
    [selection.anchorNode, selection.anchorOffset],
    [selection.focusNode, selection.focusOffset],
  ]);
  const counts = () => ends().map(([node, offset]) => root.contains(node) ? countBefore(root, node, offset) : -1);

  const before = counts();
  change();
  if (before.every((count) => count < 0)) return;
  const after = counts();
  if (before.every((count, index) => count === after[index])) return;
  const [anchor, focus] = ends().map((end, index) => before[index] < 0 ? end : placeAt(root, before[index]));
  selection.setBaseAndExtent(...anchor, ...focus);
}

/**
 * @param {Element} root
 * @param {Node} node
 * @param {number} offset
 */
function countBefore(root, node, offset) {
  const range = new Range();
  range.setStart(root, 0);
  range.setEnd(node, offset);
  return range.toString().length;
}

/**
 * @param {Element} root
 * @param {number} count
 * @returns {[Node, number]}
 */
function placeAt(root, count) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const { length } = /** @type {Text} */ (walker.currentNode);
    if (count <= length) return [walker.currentNode, count];
    count -= length;
  }
  return [root, root.childNodes.length];
}
