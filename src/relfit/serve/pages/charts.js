// Plots in SVG. A missing value is null, and leaves a gap.
import { h, svg, verbatim } from "./dom.js";
import { figure } from "./format.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [330, 190, 50, 320, 8, 168];

// Maps the span of some numbers to 0…1, and clips whatever lies outside.
export function scaleOf(numbers) {
  const known = numbers.filter(Number.isFinite);
  const low = known.length ? Math.min(...known) : 0;
  const high = Math.max(...known, low) > low ? Math.max(...known) : low + 1;
  const scale = (x) => Math.min(Math.max((x - low) / (high - low), 0), 1);
  return Object.assign(scale, { low, high });
}

export function roundTicks({ low, high }) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= (high - low) / 5);
  const ticks = Array.from({ length: 6 }, (_, i) => (Math.ceil(low / step) + i) * step);
  return ticks.filter((tick) => tick <= high);
}

export const numberAxis = (scale, label = (x) => figure(x, 6)) => ({
  scale,
  ticks: roundTicks(scale).map((tick) => [tick, label(tick)]),
});

export function endsAxis(scale, label) {
  return { scale, ticks: [scale.low, scale.high].map((tick) => [tick, label(tick)]) };
}

// The scale is of logarithms, and the labels are round ratios.
export function ratioAxis(scale) {
  const { low, high } = scale;
  const decades = { low: low / Math.LN10, high: high / Math.LN10 };
  let ratios = roundTicks(decades).map((power) => 10 ** Math.round(power));
  if (high - low < 1.5) ratios = roundTicks({ low: Math.exp(low), high: Math.exp(high) });
  else if (high - low < 5) ratios = [0.01, 0.1, 1, 10].flatMap((x) => [x, 2 * x, 5 * x]);
  const ticks = [...new Set(ratios)].map((ratio) => [Math.log(ratio), figure(ratio)]);
  return { scale, ticks: ticks.filter(([at]) => at >= low && at <= high) };
}

function strip(scale, ...marks) {
  const x = along(scale, 0);
  const zero = svg("line", { class: "zero", x1: x, x2: x, y2: "100%" });
  return svg("svg", { class: "strip", "aria-hidden": "true" }, zero, marks);
}

const along = (scale, value) => `${5 + 90 * scale(value)}%`;

const across = (scale, from, to, kind) =>
  svg("line", { class: kind, x1: along(scale, from), x2: along(scale, to), y1: "50%", y2: "50%" });

export const bar = (scale, value) => strip(scale, across(scale, 0, value, "bar"));

export const whisker = (scale, value, lower, upper) =>
  strip(
    scale,
    lower !== null && across(scale, lower, upper, "line"),
    value !== null && svg("circle", { cx: along(scale, value), cy: "50%", r: 3.5 }),
  );

// The runs of adjacent positions at which `values` is known.
function runs(values) {
  const found = [[]];
  for (const [i, value] of values.entries()) {
    if (value === null) found.push([]);
    else found.at(-1).push(i);
  }
  return found.filter((run) => run.length);
}

// Each series has `estimate` for each of `xs`, and perhaps a `label`, `lower` and `upper`.
export function lineChart(description, xs, series, xAxis, yAxis) {
  const x = (value) => LEFT + (RIGHT - LEFT) * xAxis.scale(value);
  const y = (value) => BOTTOM - (BOTTOM - TOP) * yAxis.scale(value);
  const points = (run, values) => run.map((i) => `${x(xs[i])},${y(values[i])}`).join(" ");
  const band = (run, { lower, upper }) =>
    `${points(run, lower)} ${points(run.toReversed(), upper)}`;
  const draw = (own, i) =>
    svg(
      "g",
      { class: `series-${i}` },
      runs(own.lower ?? []).map((run) => svg("polygon", { points: band(run, own) })),
      // The first point comes twice, so that a run of one shows as a dot.
      runs(own.estimate).map((run) =>
        svg("polyline", { points: points([run[0], ...run], own.estimate) }),
      ),
    );
  const anchor = (at) => (x(at) > RIGHT - 15 ? "end" : x(at) < LEFT + 1 ? "start" : "middle");
  const chart = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": description },
    yAxis.ticks.map(([at, label]) => [
      svg("path", { class: at ? "grid" : "zero", d: `M${LEFT},${y(at)}H${RIGHT}` }),
      svg("text", { x: LEFT - 5, y: y(at) + 4, "text-anchor": "end" }, label),
    ]),
    xAxis.ticks.map(([at, label]) =>
      svg("text", { x: x(at), y: HEIGHT - 5, "text-anchor": anchor(at) }, label),
    ),
    series.map(draw),
  );
  const sample = (i) =>
    svg("svg", { class: `series-${i}` }, svg("polyline", { points: "1,5 27,5" }));
  const keys = series.map(({ label }, i) => label && h("li", {}, sample(i), verbatim(label)));
  return [chart, keys.some(Boolean) && h("ul", { class: "legend" }, keys)];
}
