// Sends a CSV file to be scored, and offers the result for download.
import { request } from "./api.js";
import { field, form, h, note, section, textInput, verbatim } from "./dom.js";
import { count } from "./format.js";
import { panel } from "./panel.js";

const MAX_BYTES = 16e6;
const TIMEOUT_SECONDS = 300;
// A refusal names the option that would settle it.
const OPTIONS = {
  sep: ";",
  decimal: ",",
  encoding: "cp1252",
  types: '{"start": "dmy"}',
  na: '["", "?"]',
  skip: "2",
  footer: "1",
  quote: '""',
  first_year: "1930",
};

export function uploadSection({ inputs }) {
  const answer = panel();
  const chooser = h("input", { type: "file", accept: ".csv,.tsv,.txt", required: true });
  const options = Object.entries(OPTIONS).map(([name, x]) => textInput({ name, placeholder: x }));
  let address = "";

  async function score(signal) {
    const [file] = chooser.files;
    if (file.size > MAX_BYTES) throw new Error("A file may have 16 MB. Split it.");
    const body = await file.arrayBuffer().catch(() => {
      chooser.value = "";
      throw new Error("The file has changed since it was chosen. Choose it again.");
    });
    const given = options.filter((x) => x.value);
    const query = given.map((x) => [x.name, x.value.replace(/^(["'])(.*)\1$/, "$2")]);
    const sent = { method: "POST", query, body, signal, seconds: TIMEOUT_SECONDS };
    const { headers, content } = await request("predict.csv", sent);
    signal.throwIfAborted();
    URL.revokeObjectURL(address);
    address = URL.createObjectURL(content);
    const [rows, unscored] = ["rows", "unscored"].map((x) => Number(headers.get(`relfit-${x}`)));
    const download = `${file.name.replace(/\.[^.]*$/, "")}-scored.csv`;
    const gaps = `Rows without a prediction: ${count(unscored)}. Type one in above to see why.`;
    return [
      h("p", { role: "status" }, `Rows scored: ${count(rows - unscored)} of ${count(rows)}.`),
      unscored > 0 && h("p", { class: "caution" }, gaps),
      h("p", {}, h("a", { href: address, download }, `Download ${download}`)),
    ];
  }

  const needed = verbatim(inputs.map((x) => x.name).join(", "));
  const settings = options.map((x) => field(verbatim(x.name), x));
  const upload = form(
    { oninput: answer.clear },
    () => answer.show(score),
    field("CSV file", chooser, inputs.length > 0 && note("It needs the columns ", needed, ".")),
    h(
      "details",
      {},
      h("summary", {}, "Options, for an ambiguous file"),
      h("div", { class: "options" }, settings),
    ),
    h("p", { class: "buttons" }, h("button", {}, "Score the file")),
  );
  return section("upload", "Score a file", upload, answer.node);
}
