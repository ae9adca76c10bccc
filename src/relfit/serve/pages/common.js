// Children are appended as nodes or as text, never as markup, so that ids and names stay text.
export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

export function fill(table, header, rows) {
  const line = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  table.replaceChildren(line("th", header), ...rows.map((row) => line("td", row)));
  return table;
}
