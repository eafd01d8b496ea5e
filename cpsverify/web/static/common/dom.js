// Element construction. A string child becomes a text node, so names from models and plants stay text.

export function getElement(id) {
  return document.getElementById(id);
}

/** `selector` is a tag with classes, such as "button.quiet". `properties` are assigned to the element. */
export function createElement(selector, properties = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classNames);
  setChildren(element, ...children);
  return element;
}

/** Replace the children of `element`. Arrays are flattened; null, undefined, false and "" are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export function createTable(headings, rows) {
  const createRow = (tag, cells) => createElement("tr", {}, cells.map((cell) => createElement(tag, {}, cell)));
  const table = createElement(
    "table",
    {},
    createElement("thead", {}, createRow("th", headings)),
    createElement("tbody", {}, rows.map((cells) => createRow("td", cells))),
  );
  return createElement("div.table-scroll", {}, table);
}

/** `markup` must come from the report's templates, which escape every name. */
export function createDiagram(markup) {
  return Object.assign(createElement("div.diagram-frame"), { innerHTML: markup });
}

export function createPlaceholder(title, text) {
  return createElement("div.empty", {}, createElement("h2", {}, title), createElement("p", {}, text));
}
