// A plot of each term's effect: a curve for a number, and a row for each level of a factor.
import { call } from "./api.js";
import { endsAxis, lineChart, numberAxis, ratioAxis, scaleOf, whisker } from "./charts.js";
import { h, note, pager, section, table, verbatim } from "./dom.js";
import { aligned, count, figure, interval, typed } from "./format.js";
import { panel } from "./panel.js";

const PAGE_SIZE = 12;
const LEVELS_A_PAGE = 20;

const listed = (pairs) => pairs.map(([name, value]) => `${name} = ${typed(value)}`).join(", ");

// An interval far wider than the effects is cut off, or it would flatten them.
function effectScale(curves) {
  const { low, high } = scaleOf([0, ...curves.flatMap((x) => x.estimate)]);
  const room = 3 * (high - low) + 1;
  const ends = curves.flatMap((x) => [...x.lower, ...x.upper]).filter(Number.isFinite);
  const clipped = ends.map((end) => Math.min(Math.max(end, low - room), high + room));
  return scaleOf([0, ...curves.flatMap((x) => x.estimate), ...clipped]);
}

function valueTable({ input, values, kind }, curve, ratio, scale) {
  const shown = (x) => (x !== null && ratio ? Math.exp(x) : x);
  const row = (value, i) => {
    const [estimate, lower, upper] = [curve.estimate[i], curve.lower[i], curve.upper[i]];
    const range = lower === upper ? "" : interval(shown(lower), shown(upper), 3);
    return [
      kind === "numeric" ? figure(value) : verbatim(typed(value)),
      scale ? whisker(scale, estimate, lower, upper) : "",
      [estimate === null ? "no data" : aligned(shown(estimate), 3), h("small", {}, range)],
    ];
  };
  return [
    curve.label && h("p", {}, verbatim(curve.label)),
    table(`Effect of ${input}`, [verbatim(input), "", ratio ?? "effect"], values.map(row)),
  ];
}

function curvePlot(effect, curves, ratio, scale) {
  const { input, kind, values } = effect;
  const isTime = kind === "date" || kind === "timestamp";
  const xs = isTime ? values.map((_, i) => i) : values.map(Number);
  const xAxis = isTime
    ? endsAxis(scaleOf(xs), (i) => values[i]?.replace("T", " ").slice(0, 16))
    : numberAxis(scaleOf(xs));
  const yAxis = ratio ? ratioAxis(scale) : numberAxis(scale);
  const description = `The ${ratio ?? "effect"} by ${input}. Its values follow.`;
  return [
    note(ratio ?? "effect", " by ", verbatim(input)),
    lineChart(description, xs, curves, xAxis, yAxis),
    h(
      "details",
      {},
      h("summary", {}, "Values"),
      curves.map((curve) => valueTable(effect, curve, ratio)),
    ),
  ];
}

function effectPlot(first, index, ratio) {
  const plot = panel();
  const go = (offset) =>
    plot.show(async (signal) => {
      const query = { offset: index, n: 1, first_level: offset };
      const effect = offset ? (await call("effects", { query, signal })).effects[0] : first;
      const curves = effect.curves.map((x) => ({ ...x, label: listed(Object.entries(x.at)) }));
      const scale = effectScale(curves);
      const place = { offset, shown: effect.values.length, size: LEVELS_A_PAGE };
      return [
        pager({ ...place, total: effect.value_count }, go),
        effect.kind === "levels"
          ? curves.map((curve) => valueTable(effect, curve, ratio, scale))
          : curvePlot(effect, curves, ratio, scale),
        effect.curve_count > curves.length &&
          note(`The first ${curves.length} of ${count(effect.curve_count)} combinations.`),
      ];
    });
  go(0);
  const title = [first.terms.join(" + "), first.predictor].filter((x) => x !== null).join(": ");
  return h("div", { class: "effect" }, h("h3", {}, verbatim(title)), plot.node);
}

export function effectsSection({ inputs, ratio }) {
  const plots = panel();
  const go = (offset) =>
    plots.show(async (signal) => {
      const found = await call("effects", { query: { offset, n: PAGE_SIZE }, signal });
      if (!found.count) return note("This model has no effect to plot.");
      const place = { offset, shown: found.effects.length, size: PAGE_SIZE, total: found.count };
      const drawn = found.effects.map((effect, i) => effectPlot(effect, offset + i, ratio));
      return [pager(place, go), h("div", { class: "plots" }, drawn)];
    });
  go(0);
  const reference = verbatim(listed(inputs.map((x) => [x.name, x.example])));
  const measure = ratio ? `Each ${ratio}` : "Each effect, on the link scale,";
  const lead = `${measure} compares with the reference case, and has its 95% interval if there is one.`;
  return section(
    "effects",
    "Effects",
    inputs.length > 0 && note(lead, " Other inputs stay as in that case: ", reference, "."),
    plots.node,
  );
}
