// Scores one case. Its result is cleared by any change to the form.
import { call } from "./api.js";
import { bar, scaleOf } from "./charts.js";
import { button, form, h, note, section, table, verbatim } from "./dom.js";
import { inputField } from "./fields.js";
import { aligned, DECIMAL_MARK, interval, typed } from "./format.js";
import { panel } from "./panel.js";

const signed = (number) => (number > 0 ? "+" : "") + aligned(number, 4);

function headline({ label, estimate, lower, upper }) {
  const range = interval(lower, upper);
  return h(
    "p",
    { class: "estimate" },
    h("span", {}, label),
    h("output", {}, aligned(estimate)),
    range && h("span", {}, `95% interval: ${range}`),
  );
}

function probabilities(classes) {
  const scale = scaleOf([0, 1]);
  const row = (x) => [
    verbatim(x.label),
    bar(scale, x.estimate),
    h("output", {}, aligned(x.estimate, 4)),
    interval(x.lower, x.upper, 3),
  ];
  const header = ["class", "", "probability", classes[0].lower === null ? "" : "95% interval"];
  return table("Probabilities", header, classes.map(row));
}

function breakdown({ predictor, reference, terms, total }, ratio) {
  const scale = scaleOf([0, ...terms.map((x) => x.value)]);
  const row = (name, drawn, text, sign, value) => [
    name,
    drawn,
    text,
    ...(ratio ? [sign + aligned(Math.exp(value), 4)] : []),
  ];
  const hasOffset = terms.at(-1)?.term.startsWith("offset(");
  const start = hasOffset ? "Reference, with no offset" : "Reference case";
  const rows = [
    row(start, "", aligned(reference, 4), "", reference),
    ...terms.map((x) => row(verbatim(x.term), bar(scale, x.value), signed(x.value), "× ", x.value)),
    row("This case", "", aligned(total, 4), "", total),
  ];
  const title = "What each term added";
  return [
    h("h3", {}, title, predictor !== null && [": ", verbatim(predictor)]),
    table(title, ["term", "", "link scale", ...(ratio ? ["exp"] : [])], rows),
  ];
}

function result(model, { predictions, related, no_interval, breakdowns, outside_range }) {
  const beyond = verbatim(outside_range.join(", "));
  return [
    model.classes ? probabilities(predictions) : predictions.map(headline),
    outside_range.length > 0 &&
      h("p", { class: "caution" }, "This extrapolates beyond the fitted rows, in ", beyond, "."),
    no_interval && note(no_interval),
    related.map(headline),
    breakdowns.map((each) => breakdown(each, model.ratio)),
  ];
}

export function caseSection(model) {
  const [fields, answer] = [model.inputs.map(inputField), panel()];

  const spoken = h("p", { role: "status", class: "spoken" });

  function clear() {
    spoken.textContent = "";
    answer.clear();
    for (const field of fields) field.say();
  }

  async function score(signal) {
    const body = JSON.stringify(Object.fromEntries(fields.map((x) => [x.name, x.get()])));
    const query = { decimal: DECIMAL_MARK };
    try {
      const scored = await call("explain", { method: "POST", query, body, signal });
      for (const field of fields) {
        const read = typed(scored.inputs[field.name] ?? "missing");
        field.say(read === field.get() ? "" : `Read as ${read}.`);
      }
      const said = scored.predictions.map((x) => `${x.label}: ${aligned(x.estimate)}`);
      spoken.textContent = said.join("; ");
      return result(model, scored);
    } catch (error) {
      const problems = new Map(signal.aborted ? [] : Object.entries(error.fields ?? {}));
      for (const x of fields) if (problems.has(x.name)) x.say(problems.get(x.name), true);
      throw error;
    }
  }

  async function submit() {
    clear();
    await answer.show(score);
    answer.node.firstChild.scrollIntoView({ block: "nearest" });
    answer.node.querySelector("output")?.scrollIntoView({ block: "nearest" });
  }

  function fillExample() {
    clear();
    for (const field of fields) field.fillExample();
  }

  const buttons = [h("button", {}, "Predict"), button("Fill in the reference case", fillExample)];
  const inputs = form(
    { oninput: clear, onchange: ({ target }) => target.tagName === "SELECT" && clear() },
    submit,
    fields.map((field) => field.node),
    h("p", { class: "buttons" }, buttons),
  );
  return section(
    "case",
    "Score a case",
    h("div", { class: "columns" }, inputs, answer.node),
    spoken,
  );
}
