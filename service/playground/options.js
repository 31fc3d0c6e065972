// A route's further fields, made from its OpenAPI schema, so each that a message names is offered.

import { call } from "./api.js";
import { button, field, fill, h, select } from "./dom.js";

let schema;

/** `isWanted` gets a field's name. The summary lists the fields that are set, open or not. */
export function routeOptions(title, path, isWanted, onChange = () => {}) {
  const controls = new Map();
  const [summary, row] = [h("summary"), h("div.row")];
  const values = () =>
    Object.fromEntries(
      [...controls].map(([name, { value }]) => [name, value]).filter(([, v]) => v),
    );

  function summarize() {
    const set = Object.entries(values()).map((entry) => entry.join(" = "));
    fill(summary, title, set.length > 0 && [": ", h("b", {}, set.join("; "))]);
  }

  function set(given) {
    for (const [name, control] of controls) control.value = given[name] ?? "";
    summarize();
  }

  schema ??= call("openapi.json");
  const ready = schema.then(({ paths }) => {
    const { content } = paths[path].post.requestBody;
    const { properties } = (content["multipart/form-data"] ?? content["application/json"]).schema;
    for (const [name, property] of Object.entries(properties))
      if (isWanted(name)) controls.set(name, controlFor(property));
    const clear = button("Clear", () => (set({}), onChange()), ".quiet");
    fill(
      row,
      [...controls].map((entry) => field(...entry)),
      clear,
    );
  });
  row.oninput = summarize;
  row.onchange = onChange;
  summarize();
  return { ready, values, set, view: h("details", {}, summary, row) };
}

function controlFor({ description: title = "", anyOf, ...plain }) {
  const [kind, ...others] = (anyOf ?? [plain]).filter(({ type }) => type !== "null");
  const choices = kind.type === "boolean" ? ["true", "false"] : kind.enum;
  if (choices && !others.length) return select([["", "default"], ...choices], { title });
  return h("input", { size: 12, placeholder: "default", title });
}
