// A form's field for each input that /model describes. It holds text, which the server reads.
import { call } from "./api.js";
import { field, h, newId, option, textInput, verbatim } from "./dom.js";
import { count, typed } from "./format.js";

const MAX_OPTIONS = 100;
const FORMATS = {
  numeric: "A number",
  integer: "A number",
  date: "A date, as YYYY-MM-DD",
  timestamp: "A time, as YYYY-MM-DD hh:mm. If the fitted times had a zone, in UTC or with its own",
  text: "Text",
};

// What was typed outlasts a change of model.
const draft = new Map();

function hint({ type, width, range, closed, level_count }) {
  if (closed)
    return level_count > MAX_OPTIONS ? `Type to search ${count(level_count)} levels.` : "";
  const format = FORMATS[type] ?? `${width} numbers, with ; between them`;
  const ends = range?.map((x) => typed(type === "numeric" ? Number(x.toPrecision(7)) : x));
  return ends ? `${format}. Fitted on ${ends.join(" to ")}.` : `${format}.`;
}

function choice({ levels }) {
  const options = levels.map((level, i) => option(level || "(empty text)", i));
  const control = h("select", {}, option("", ""), options);
  return {
    control,
    get: () => levels[control.value] ?? null,
    set(text) {
      control.selectedIndex = levels.indexOf(text) + 1;
    },
  };
}

function freeText({ name, levels, level_count }) {
  const list = level_count > 0 && h("datalist", { id: newId() });
  const offer = (found) => list.replaceChildren(...found.map((value) => h("option", { value })));
  const control = textInput({ list: list?.id });
  if (list) offer(levels.slice(0, MAX_OPTIONS));
  if (level_count > MAX_OPTIONS) {
    control.addEventListener("input", async () => {
      const query = { input: name, search: control.value, n: MAX_OPTIONS };
      const found = await call("levels", { query }).catch(() => null);
      if (found && control.value === query.search) offer(found.levels);
    });
  }
  return {
    control,
    list,
    get: () => control.value || null,
    set(text) {
      control.value = text ?? "";
    },
  };
}

export function inputField(input) {
  const isChoice = input.closed && input.level_count <= MAX_OPTIONS;
  const { control, list, get, set } = isChoice ? choice(input) : freeText(input);
  const [help, message] = ["note", "status"].map((kind) => h("p", { id: newId(), class: kind }));
  help.textContent = hint(input);
  control.setAttribute("aria-describedby", `${message.id} ${help.id}`);
  const remember = () => draft.set(input.name, get());
  for (const event of ["input", "change"]) control.addEventListener(event, remember);
  set(draft.get(input.name));
  return {
    name: input.name,
    node: field(verbatim(input.name), control, list, message, help),
    get,
    fillExample() {
      set(isChoice && input.type !== "text" ? levelOf(input) : typed(input.example));
      remember();
    },
    say(text = "", isProblem = false) {
      message.textContent = text;
      message.classList.toggle("problem", isProblem);
      control.setAttribute("aria-invalid", isProblem);
    },
  };
}

// R's label of a number may differ from JavaScript's, as 1e+05 does.
const levelOf = ({ levels, example }) =>
  levels.find((level) => level === typed(example) || Number(level) === example);
