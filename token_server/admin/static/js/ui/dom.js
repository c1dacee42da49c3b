// Build elements. A string child always becomes a text node, so nothing a user wrote is read as markup.

const SVG = "http://www.w3.org/2000/svg";

/** `h("a.button.small", {href}, "Text")`. The attributes are optional; `on…` ones are listeners. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS(SVG, tag), classes, rest);
}

function build(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

/** Replace an element's children. Nested lists are flattened; null and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
  return element;
}

/** Like `fill`, but touch only what differs, so that a refresh disturbs no focus, selection or click. */
export function refresh(element, ...children) {
  patchChildren(element, h("div", children));
  return element;
}

function patchChildren(shown, fresh) {
  const wanted = [...fresh.childNodes];
  while (shown.childNodes.length > wanted.length) shown.lastChild.remove();
  wanted.forEach((node, position) => {
    const old = shown.childNodes[position];
    if (!old) shown.append(node);
    else if (old.isEqualNode(node)) return;
    else if (canPatch(old, node)) patchChildren(old, node);
    else replace(old, node);
  });
}

function replace(old, node) {
  const hadFocus = old === document.activeElement;
  old.replaceWith(node);
  if (hadFocus) node.focus?.({ preventScroll: true });
}

// An equal button keeps its old listener, so a button's text or attributes must tell what it acts on.
const canPatch = (old, node) =>
  old instanceof Element && old.tagName !== "BUTTON" && old.cloneNode().isEqualNode(node.cloneNode());
