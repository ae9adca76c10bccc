import { element, fill } from "./common.js";

const SAMPLES = 120;
const $ = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en");
const figure = (number) => (number === null ? "" : String(Number(number.toPrecision(5))));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
let token = null;

// JSON.parse would round an integer id beyond 2^53.
const exactIds = (key, value, context) =>
  key === "item" && typeof value === "number" ? (context?.source ?? value) : value;

async function call(path, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers });
  const body = JSON.parse(await response.text(), exactIds);
  $("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(body.detail);
  return body;
}

async function reporting(action) {
  try {
    await action();
    $("problem").hidden = true;
  } catch (error) {
    $("problem").textContent = $("login").hidden ? error.message : "This server needs its token.";
    $("problem").hidden = false;
  }
}

function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    reporting(action);
  };
}

function draw(chart, series, label) {
  const shape = (tag, attributes, ...children) => {
    const made = document.createElementNS(chart.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
  };
  const top = Math.max(...series.flat(), 0) || 1;
  const point = (value, age) => `${400 - (350 * age) / (SAMPLES - 1)},${120 - (110 * value) / top}`;
  chart.replaceChildren(
    shape("path", { d: "M50,10H400M50,120H400" }),
    shape("text", { x: 44, y: 14 }, label(top)),
    shape("text", { x: 44, y: 124 }, "0"),
    ...series.map((values, i) =>
      shape("polyline", { points: values.map(point).join(" "), class: i ? "second" : "" }),
    ),
  );
}

function showLoad(load) {
  const columns = load[0].map((_, column) => `items ${column + 1}`);
  const rows = load.map((row, number) => [`users ${number + 1}`, ...row.map(count)]);
  const most = Math.max(...load.map((row) => Math.max(...row)), 1);
  fill($("load"), ["", ...columns], rows);
  load.forEach((row, i) =>
    row.forEach((events, j) => {
      $("load").rows[i + 1].cells[j + 1].style.background = `rgb(37 99 235 / ${(0.3 * events) / most})`;
    }),
  );
}

function showStats(history) {
  const [now] = history;
  const rates = history
    .slice(1)
    .map((before, i) => (history[i].events - before.events) / (history[i].time - before.time));
  for (const name of ["events", "users", "items"]) $(name).textContent = count(now[name]);
  $("rate").value = count(rates[0] ?? 0);
  $("recall").value = `model ${percent(now.recall)}`;
  $("popularity").value = `popularity ${percent(now.popularity)}`;
  $("tested").textContent = `Of the last ${count(now.tested)} events, those whose item was in the user's list.`;
  draw($("rate-chart"), [rates], count);
  draw($("recall-chart"), ["recall", "popularity"].map((name) => history.map((x) => x[name])), percent);
  showLoad(now.load);
}

async function showRecommender({ kind, ...settings }) {
  $("title").textContent = Object.entries(settings).map((pair) => pair.join("=")).join(", ");
  onSubmit($("try"), async () => {
    const items = await call(`recommendations?${new URLSearchParams(new FormData($("try")))}`);
    fill($("list"), ["item", "score"], items.map(({ item, score }) => [item, figure(score)]));
  });
  let history = [];
  for (;;) {
    await reporting(async () => {
      const stats = { ...(await call("stats")), time: performance.now() / 1000 };
      history = [stats, ...history.slice(0, SAMPLES - 1)];
      showStats(history);
    });
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

const READERS = { numbers: Number, logicals: JSON.parse, "lists of numbers": JSON.parse };

function field({ name, holds, levels }, number) {
  const input = element("input");
  input.placeholder = holds;
  if (holds === "numbers") Object.assign(input, { type: "number", step: "any" });
  const offered = holds === "logicals" ? ["true", "false"] : levels;
  const choices = element("datalist", ...offered.map((level) => new Option("", level)));
  input.setAttribute("list", (choices.id = `levels-${number}`));
  $("score").lastElementChild.before(element("label", name, input, choices));
  return () => [name, input.value === "" ? null : (READERS[holds] ?? String)(input.value)];
}

function showRegression({ formula, family, link, nobs, inputs, width, coefficients }) {
  $("title").textContent = formula;
  const rows = coefficients.map(({ term, estimate, std_error, p_value }) => [
    term,
    estimate === null ? "aliased" : figure(estimate),
    figure(std_error),
    p_value === null ? "" : p_value < 1e-4 ? "< 0.0001" : p_value.toFixed(4),
  ]);
  fill($("coefficients"), ["term", "estimate", "standard error", "p"], rows);
  const shown = width > rows.length ? ` The first ${count(rows.length)} of ${count(width)}.` : "";
  const kind = link ? `${family} with the ${link} link` : family;
  $("fit").textContent = `${kind}, fitted to ${count(nobs)} rows.${shown}`;
  const fields = inputs.map(field);
  onSubmit($("score"), async () => {
    $("prediction").value = "";
    const body = JSON.stringify([Object.fromEntries(fields.map((read) => read()))]);
    const [value] = await call("predict", { method: "POST", body });
    $("prediction").value = value === null ? "An input is missing." : predictionText(value);
  });
}

function predictionText(value) {
  if (typeof value === "number") return figure(value);
  return Object.entries(value)
    .map(([name, probability]) => `${name}: ${figure(probability)}`)
    .join(", ");
}

async function start() {
  const model = await call("model");
  $(model.kind).hidden = false;
  (model.kind === "recommender" ? showRecommender : showRegression)(model);
}

onSubmit($("login"), () => {
  token = $("login").token.value;
  return start();
});
reporting(start);
