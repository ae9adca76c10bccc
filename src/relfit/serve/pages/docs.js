import { element, fill } from "./common.js";

const { paths } = await (await fetch("openapi.json")).json();

for (const [path, methods] of Object.entries(paths)) {
  for (const [method, route] of Object.entries(methods)) {
    const heading = element("h2", element("code", `${method.toUpperCase()} ${path}`));
    const section = element("section", heading, element("p", route.description));
    section.className = "wide";
    if (route.parameters) {
      const rows = route.parameters.map(({ name, schema, description = "", ...more }) => [
        name,
        more.in,
        schema.maximum ? `${schema.minimum} to ${schema.maximum}` : schema.type,
        more.required ? "required" : String(schema.default ?? ""),
        description,
      ]);
      const table = fill(element("table"), ["parameter", "in", "values", "default", ""], rows);
      table.className = "prose";
      section.append(table);
    }
    const example = route.requestBody?.content["application/json"].example;
    if (example) section.append(element("pre", JSON.stringify(example)));
    document.getElementById("routes").append(section);
  }
}
