// Builds elements. Children are nodes or text, never markup, so users' text stays text.
let lastId = 0;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value === true) node.setAttribute(name, "");
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((x) => x || x === 0));
  return node;
}

export const h = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const newId = () => `id-${++lastId}`;

// A name or a level, with its spaces as they were typed.
export const verbatim = (text) => h("code", {}, String(text));

export const note = (...text) => h("p", { class: "note" }, text);

export const button = (text, onclick, more) =>
  h("button", { type: "button", onclick, ...more }, text);

export const section = (id, title, ...children) =>
  h("section", { id, "aria-label": title }, h("h2", {}, title), children);

export const figures = (pairs) =>
  h(
    "dl",
    {},
    pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

// The first cell heads its row. A table that is too wide scrolls, by keyboard too.
export function table(label, header, rows) {
  const cell = (content, i) => (i ? h("td", {}, content) : h("th", { scope: "row" }, content));
  const head = header.map((text) => (text ? h("th", { scope: "col" }, text) : h("td")));
  const body = rows.map((row) => h("tr", {}, row.map(cell)));
  const parts = [h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)];
  const region = { class: "scroll", role: "group", "aria-label": label, tabindex: 0 };
  return h("div", region, h("table", {}, parts));
}

export function form(attributes, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { autocomplete: "off", onsubmit, ...attributes }, children);
}

export const textInput = (more) =>
  h("input", { type: "text", spellcheck: "false", autocapitalize: "off", ...more });

// A browser would collapse the spaces of an option's text.
export const option = (text, value) => h("option", { value }, text.replaceAll(" ", "\u00a0"));

export function field(label, control, ...after) {
  control.id = newId();
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, after);
}

// `total` is null if it is not known, and a full page then promises another.
export function pager({ offset, shown, size, total }, go) {
  const isLast = total === null ? shown < size : offset + shown >= total;
  if (offset === 0 && isLast) return null;
  const count = (number) => number.toLocaleString();
  const span = shown ? `${count(offset + 1)} to ${count(offset + shown)}` : "";
  return h(
    "p",
    { class: "pager" },
    button("Previous", () => go(Math.max(offset - size, 0)), { disabled: offset === 0 }),
    h("span", {}, span, total !== null && ` of ${count(total)}`),
    button("Next", () => go(offset + size), { disabled: isLast }),
  );
}
