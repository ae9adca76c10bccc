// A user's history and list, an item's neighbours, and the hidden items.
import { call } from "./api.js";
import {
  button,
  field,
  form,
  h,
  note,
  option,
  pager,
  section,
  table,
  textInput,
  verbatim,
} from "./dom.js";
import { aligned, count } from "./format.js";
import { panel } from "./panel.js";

const PAGE_SIZE = 10;
const MAX_FILTER_OPTIONS = 100;

function filter(name, values) {
  const texts = values.map(String);
  // With as many values as /model lists, there may be more.
  if (texts.length >= MAX_FILTER_OPTIONS) return textInput({ name });
  return h(
    "select",
    { name },
    option("any", ""),
    texts.map((text) => option(text, text)),
  );
}

// A form for one id, with filters. Its answer is cleared by any change, and is for that id alone.
function lookup(key, attributes, extras, answerFor) {
  const [id, exclude] = [textInput({ required: true }), textInput()];
  const filters = Object.entries(attributes).map(([name, values]) => filter(name, values));
  const answer = panel();
  let shownOffset = null;

  function go(offset) {
    shownOffset = offset;
    const query = [
      ...Object.entries({ [key]: id.value, n: PAGE_SIZE, offset }),
      ...filters.filter((x) => x.value).map((x) => ["where", `${x.name}:${x.value}`]),
      ...(exclude.value ? [["exclude", exclude.value]] : []),
    ];
    const pages = (rows) => pager({ offset, shown: rows.length, size: PAGE_SIZE, total: null }, go);
    return answer.show((signal) => answerFor(id.value, query, pages, signal));
  }

  function clear() {
    shownOffset = null;
    answer.clear();
  }

  const controls = [
    field(key === "user" ? "User" : "Item", id),
    filters.map((x) => field(verbatim(x.name), x)),
    field("Leave out the item", exclude),
  ];
  const changes = { oninput: clear, onchange: ({ target }) => target.type !== "text" && clear() };
  const submit = h("button", {}, key === "user" ? "Recommend" : "Find neighbours");
  const buttons = h("p", { class: "buttons" }, submit, extras);
  return {
    nodes: [
      form(changes, () => go(0), h("div", { class: "options" }, controls), buttons),
      answer.node,
    ],
    renew: () => shownOffset !== null && go(shownOffset),
    open(text) {
      id.value = text;
      id.focus();
      go(0);
    },
  };
}

const attributeText = ({ attributes, hidden }) =>
  [
    ...Object.entries(attributes).map((pair) => pair.join(": ")),
    ...(hidden ? ["hidden"] : []),
  ].join(", ");

// Rows that have an `item`, with all that the server knows of each.
async function described(rows, signal) {
  const query = rows.map(({ item }) => ["item", item]);
  const found = rows.length ? await call("items", { query, signal }) : [];
  return rows.map((row, i) => ({ ...found[i], ...row }));
}

export function listSections(attributes) {
  const seen = h("input", { type: "checkbox" });
  const seenLabel = h("label", {}, seen, " Allow their own items");
  const users = lookup("user", attributes, seenLabel, userLists);
  const items = lookup("item", attributes, [], neighbours);
  const hiddenItems = panel();

  function hideButton({ item, hidden }) {
    const verb = hidden ? "Unhide" : "Hide";
    const problem = h("small", { role: "alert", class: "problem" });
    async function toggle() {
      try {
        await call("items", { method: "PUT", body: JSON.stringify([{ item, hidden: !hidden }]) });
      } catch (error) {
        problem.textContent = error.message;
        return;
      }
      users.renew();
      items.renew();
      listHidden(0);
    }
    return [button(verb, toggle, { "aria-label": `${verb} ${item}` }), problem];
  }

  function itemTable(label, rows, whenEmpty) {
    if (!rows.length) return note(whenEmpty);
    const shown = ["score", "kind"].filter((key) => rows.some((x) => (x[key] ?? null) !== null));
    const cells = (x) => [
      [
        button(verbatim(x.item), () => items.open(x.item), { class: "link" }),
        h("small", {}, attributeText(x)),
      ],
      ...shown.map((key) => (key === "score" ? aligned(x.score, 4) : x.kind)),
      hideButton(x),
    ];
    return table(label, ["item", ...shown, ""], rows.map(cells));
  }

  async function userLists(user, query, pages, signal) {
    const [past, listed] = await Promise.all([
      call("users", { query: { user, n: PAGE_SIZE }, signal }),
      call("recommendations", { query: [...query, ["seen", seen.checked]], signal }),
    ]);
    const [history, list] = await Promise.all(
      [past.items, listed].map((x) => described(x, signal)),
    );
    const column = (title, ...rest) => h("div", {}, h("h3", {}, title, verbatim(user)), rest);
    const none = past.known ? "No event is on record." : "This user is unknown.";
    return h(
      "div",
      { class: "columns" },
      column(
        "History of ",
        itemTable("History", history, none),
        past.count > history.length &&
          note(`The latest ${history.length} of ${count(past.count)}.`),
      ),
      column(
        "List for ",
        !past.known && note("An unknown user gets popular items."),
        itemTable("Recommendations", list, "The list is empty: no item is left to recommend."),
        pages(list),
      ),
    );
  }

  async function neighbours(item, query, pages, signal) {
    const [own] = await described([{ item }], signal);
    const list = await described(await call("similar", { query, signal }), signal);
    return [
      h("h3", {}, "Neighbours of ", verbatim(item)),
      own.known
        ? h("p", { class: "buttons" }, hideButton(own), verbatim(attributeText(own)))
        : note("This item is unknown."),
      itemTable("Neighbours", list, "The list is empty: no item is related to it."),
      pages(list),
    ];
  }

  function listHidden(offset) {
    hiddenItems.show(async (signal) => {
      const rows = await call("items", { query: { hidden: true, n: PAGE_SIZE, offset }, signal });
      const place = { offset, shown: rows.length, size: PAGE_SIZE, total: null };
      const none = offset ? "There are no more." : "No item is hidden.";
      return [itemTable("Hidden items", rows, none), pager(place, listHidden)];
    });
  }

  listHidden(0);
  return [
    section("user", "A user", users.nodes),
    section("item", "An item", items.nodes),
    section("hidden", "Hidden items", note("A hidden item is in nobody's list."), hiddenItems.node),
  ];
}
