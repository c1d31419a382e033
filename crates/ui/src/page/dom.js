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

/** Makes the children of `parent` like `wanted`. What is the same stays, with its focus, selection and scrolling. */
export function update(parent, wanted) {
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((next, i) => {
    const node = present[i];
    if (!node) parent.append(next);
    else if (node.isEqualNode(next)) return;
    else if (node.nodeName !== next.nodeName || !node.attributes) node.replaceWith(next);
    else {
      for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
      for (const { name, value } of next.attributes) node.setAttribute(name, value);
      update(node, [...next.childNodes]);
    }
  });
}
