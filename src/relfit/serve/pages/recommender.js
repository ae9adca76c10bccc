// A recommender's page: how it is doing, around the lists.
import { call } from "./api.js";
import { endsAxis, lineChart, numberAxis, scaleOf } from "./charts.js";
import { figures, h, note, section, table, verbatim } from "./dom.js";
import { count, percent } from "./format.js";
import { listSections } from "./lists.js";

const RATE_SAMPLES = 120;
const RECALL_EVERY = 5;

function timeChart(description, points, series, label) {
  if (points.length < 2) return note("The plot starts once there are two measurements.");
  const times = points.map((x) => x.time);
  const isLong = times.at(-1) - times[0] > 12 * 3600;
  const style = isLong ? { dateStyle: "short", timeStyle: "short" } : { timeStyle: "medium" };
  const xAxis = endsAxis(scaleOf(times), (x) => new Date(1000 * x).toLocaleString([], style));
  const yAxis = numberAxis(scaleOf([0, ...series.flatMap((x) => x.estimate)]), label);
  return lineChart(description, times, series, xAxis, yAxis);
}

function recallChart(points) {
  const tested = points.filter((x) => x.tested > 0);
  const series = Object.entries({ model: "recall", popularity: "popularity" }).map(
    ([label, key]) => ({ label, estimate: tested.map((x) => x[key]) }),
  );
  return timeChart("Recall at 10 over time, beside that of popularity", tested, series, percent);
}

function loadTable(load) {
  const header = ["", ...load[0].map((_, i) => `items ${i + 1}`)];
  const rows = load.map((row, i) => [`users ${i + 1}`, ...row.map(count)]);
  return table("Events learned by each worker", header, rows);
}

export function recommenderPage({ kind, attributes, ...settings }) {
  document.title = "relfit: a recommender";
  const [counts, recall, rate, load] = [h("div"), h("div"), h("div"), h("div")];
  const fill = (node, ...content) => node.replaceChildren(h("div", {}, content));
  let [samples, polls] = [[], 0];

  async function refresh(options) {
    const stats = await call("stats", options);
    const [last, time] = [samples.at(-1), Date.now() / 1000];
    const speed =
      last && time > last.time ? (stats.events - last.events) / (time - last.time) : null;
    samples = [...samples.slice(1 - RATE_SAMPLES), { time, events: stats.events, speed }];
    const measured = (share) => (stats.tested ? percent(share) : "none yet");
    fill(
      counts,
      figures([
        ...["events", "users", "items"].map((name) => [name, count(stats[name])]),
        ["recall at 10", measured(stats.recall)],
        ["that of popularity", measured(stats.popularity)],
        ["events a second", count(speed ?? 0)],
      ]),
      note(`Recall is the share of the last ${count(stats.tested)} events whose item was listed.`),
      stats.topic?.error && h("p", { class: "status problem" }, "Kafka: ", stats.topic.error),
    );
    const speeds = [{ estimate: samples.map((x) => x.speed) }];
    fill(rate, timeChart("Events a second, while this page has been open", samples, speeds));
    // Redrawing takes the keyboard's focus, and the table's scroll.
    if (!load.contains(document.activeElement)) fill(load, loadTable(stats.load));
    if (polls++ % RECALL_EVERY === 0) fill(recall, recallChart(await call("recall", options)));
  }

  const given = Object.entries(settings).filter(([, value]) => value !== null);
  const described = given.map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(", ");
  const plot = (title, node) => h("div", {}, h("h3", {}, title), node);
  const plots = [
    plot("Recall at 10", recall),
    plot("Events a second", rate),
    plot("Events learned by each worker", load),
  ];
  const status = section(
    "status",
    "The recommender",
    h("p", {}, verbatim(described)),
    counts,
    h("div", { class: "plots" }, plots),
  );
  return { nodes: [status, ...listSections(attributes ?? {})], refresh };
}
