// A regression's page: the fit and its coefficients, around the parts that have modules.
import { call, request } from "./api.js";
import { caseSection } from "./case.js";
import { field, figures, h, note, pager, section, table, verbatim } from "./dom.js";
import { effectsSection } from "./effects.js";
import { aligned, figure, interval, pValue } from "./format.js";
import { panel } from "./panel.js";
import { uploadSection } from "./upload.js";

const PAGE_SIZE = 25;
const STATISTICS = {
  nobs: "observations",
  deviance: "deviance",
  null_deviance: "null deviance",
  df_residual: "residual df",
  dispersion: "dispersion",
  r_squared: "R²",
  log_likelihood: "log-likelihood",
  aic: "AIC",
  concordance: "concordance",
  concordance_std_error: "its standard error",
};

function penaltyNote({ lambda, alpha, unused }) {
  const kind = { 0: "ridge", 1: "lasso" }[alpha] ?? "elastic net";
  return [
    `Fitted with the ${kind} penalty, at lambda ${figure(lambda)} and alpha ${figure(alpha)}. `,
    "Its estimates are shrunk, and have no intervals.",
    unused.length > 0 && [" It does not use ", verbatim(unused.join(", ")), "."],
  ];
}

function fitSection(model) {
  const { formula, family, link, theta, statistics, penalty } = model;
  const names = family === "cox" ? { ...STATISTICS, nobs: "events" } : STATISTICS;
  const known = Object.entries({ theta, ...statistics }).filter(([, x]) => Number.isFinite(x));
  const numbers = known.map(([name, value]) => [names[name] ?? name, figure(value)]);
  const notes = [...(penalty ? [penaltyNote(penalty)] : []), ...model.notes];
  const printed = panel();
  const print = async (signal) =>
    h("pre", { tabindex: 0 }, await (await request("summary", { signal })).content.text());
  const ontoggle = ({ target }) => target.open && printed.show(print);
  return section(
    "fit",
    "The fit",
    h("p", { class: "formula" }, verbatim(formula)),
    figures([["family", family], ...(link ? [["link", link]] : []), ...numbers]),
    notes.map((text) => h("p", {}, text)),
    h("details", { ontoggle }, h("summary", {}, "Summary in R's layout"), printed.node),
  );
}

function coefficientTable(rows) {
  const hasErrors = rows.some((row) => row.std_error !== null);
  const cells = (x) => [
    verbatim(x.term),
    x.estimate === null ? "aliased" : aligned(x.estimate),
    ...(hasErrors
      ? [interval(x.lower, x.upper, 4), aligned(x.std_error, 4), pValue(x.p_value)]
      : []),
  ];
  const tests = hasErrors ? ["95% interval", "standard error", "p"] : [];
  return table("Coefficients", ["term", "estimate", ...tests], rows.map(cells));
}

function coefficientsSection() {
  const found = panel();
  const search = h("input", { type: "search", oninput: () => go(0) });
  const go = (offset) =>
    found.show(async (signal) => {
      const query = { search: search.value, offset, n: PAGE_SIZE };
      const { coefficients, matching } = await call("model", { query, signal });
      if (!matching) return note("No coefficient has such a name.");
      const place = { offset, shown: coefficients.length, size: PAGE_SIZE, total: matching };
      return [pager(place, go), coefficientTable(coefficients)];
    });
  go(0);
  return section("coefficients", "Coefficients", field("Search", search), found.node);
}

export function regressionPage(model) {
  document.title = `relfit: ${model.formula}`;
  const sections = [fitSection, caseSection, effectsSection, coefficientsSection, uploadSection];
  return { nodes: sections.map((make) => make(model)) };
}
