// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

const maker = (namespace) => (selector, ...content) => {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  for (const item of content.flat(Infinity)) {
    if (item == null || item === false) continue;
    if (item.constructor !== Object) element.append(item);
    else for (const [name, value] of Object.entries(item)) if (value != null) element.setAttribute(name, value);
  }
  element.classList.add(...classes);
  return element;
};

/** `h("td.number", {title}, children)`. Null and false are left out. */
export const h = maker("http://www.w3.org/1999/xhtml");
export const svg = maker("http://www.w3.org/2000/svg");

/** Says which thing an element stands for, among its siblings: `h("tr", key(namespace, name), cells)`. */
export const key = (...names) => ({ "data-key": names.join("/") });

/** A link with no key stands for its target, so that one which has the focus never comes to lead elsewhere. */
function identity(node) {
  const name = node.attributes && (node.dataset.key ?? (node.id || node.getAttribute("href")));
  return `${node.nodeName} ${name ?? ""}`;
}

function patch(node, next) {
  if (node.isEqualNode(next)) return;
  if (!node.attributes) return void (node.data = next.data);
  for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of next.attributes) node.setAttribute(name, value);
  arrange(node, [...next.childNodes]);
}

function arrange(parent, wanted) {
  const present = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((next) => {
    const node = present.get(identity(next))?.shift();
    if (node) patch(node, next);
    return node ?? next;
  });
  [...present.values()].flat().forEach((node) => node.remove());
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** Replaces an element's content. What stands for the same thing stays, with its focus, selection and scrolling. */
export function show(selector, ...content) {
  const focused = document.activeElement;
  arrange(document.querySelector(selector), content.flat(Infinity).filter(Boolean));
  // An element that is moved loses the focus.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}
