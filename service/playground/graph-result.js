// A fitted graph: its drawing, a node's explanation, and the CSV.

import { call, send } from "./api.js";
import { Runner, bars, button, count, downloadLink, field, fill, h, percent } from "./dom.js";
import { Drawing } from "./drawing.js";

const MOST_DRAWN = 3000;
const NEIGHBOURHOOD = 500;
const SHOWN_ROWS = 5;
const SHOWN_COLUMNS = 50;
const TELLING_SCORE = 0.85;
const COLOURS = [
  "#3b7ddd",
  "#e8772e",
  "#22a06b",
  "#d6457f",
  "#8f63d6",
  "#c9a400",
  "#17a5b8",
  "#9c6b4f",
];
const GREY = "#9aa0a6";
const GOLDEN_ANGLE = 137.5;

export function graphResult({ graph, model, label, fitted }) {
  const [runner, explaining] = [new Runner(), new Runner()];
  const drawing = new Drawing((node) => explain(node));
  const [legend, extent, detail] = [
    h("div.row.legend"),
    h("p.note"),
    h("div.stack", { "aria-live": "polite" }),
  ];
  const search = h("input", { placeholder: "Its id", dir: "auto" });
  const isWhole = graph.node_count <= MOST_DRAWN;
  const classify = (more, signal) =>
    send("v1/graphs/classify-nodes", { body: { model, graph: graph.id, label, ...more }, signal });
  const ownType = graph.node_types.find(({ name }) => label.startsWith(`${name}.`))?.name;
  const isPredicted = (id) => !ownType || id.startsWith(`${ownType}:`);
  let [classes, range] = [[], []];

  const colourOf = (name) => {
    const place = classes.indexOf(name);
    return COLOURS[place] ?? `hsl(${place * GOLDEN_ANGLE} 55% 52%)`;
  };
  const shadeOf = (value) =>
    `hsl(${215 - (190 * (value - range[0])) / (range[1] - range[0] || 1)} 70% 52%)`;
  const colourFor = ({ label, labels, value }) => {
    if (value !== undefined) return shadeOf(value);
    const name = label ?? labels[0];
    return name === undefined ? GREY : colourOf(name);
  };
  const dot = (color, kind = "") => h(`span.dot${kind}`, { style: { color } });

  async function draw(centre, signal) {
    const query = new URLSearchParams({ limit: isWhole ? MOST_DRAWN : NEIGHBOURHOOD });
    if (centre !== undefined) query.set("node", centre);
    const { nodes, edges, warnings } = await call(`v1/graphs/${graph.id}/neighborhood?${query}`, {
      signal,
    });
    const own = nodes.filter(isPredicted);
    const { predictions } = own.length
      ? await (await classify({ node_ids: own }, signal)).json()
      : { predictions: [] };
    classes = Object.keys(predictions[0]?.probabilities ?? {});
    const values = predictions.map(({ value }) => value).filter((value) => value !== undefined);
    range = values.length ? [Math.min(...values), Math.max(...values)] : [];
    const byId = new Map(predictions.map((each) => [idOf(each), each]));
    drawing.show(
      nodes.map((id) => ({
        id,
        colour: byId.has(id) ? colourFor(byId.get(id)) : GREY,
        known: byId.get(id)?.known ?? true,
      })),
      edges,
    );
    runner.warn(warnings);
    const entry = (mark, name) => h("span", {}, mark, name);
    fill(
      legend,
      classes.map((name) => entry(dot(colourOf(name)), name)),
      range.map((value) => entry(dot(shadeOf(value)), written(value))),
      h("span.grow"),
      entry(dot("var(--soft)"), "known"),
      entry(dot("var(--soft)", ".hollow"), "predicted"),
    );
    const part = `Drawn: the ${count(nodes.length)} nodes nearest to ${nodes[0]}. Find another node to move there. `;
    fill(
      extent,
      !isWhole && part,
      "Drag to move, and scroll to zoom. By keyboard: arrows, + and -, and N or P for a node.",
    );
    return predictions;
  }

  const explain = (node) =>
    explaining.run(async (signal) => {
      if (!isPredicted(node) && drawing.has(node)) {
        drawing.select(node);
        return fill(detail, h("h2", {}, node), h("p", {}, `Only ${ownType} are predicted.`));
      }
      const answer = await (await classify({ node_ids: [node], explain: true }, signal)).json();
      const [found] = answer.predictions;
      if (!drawing.has(idOf(found))) await draw(idOf(found), signal);
      const isNumber = found.value !== undefined;
      const { neighbors, features } = found.explanation;
      const most = Math.max(...[...neighbors, ...features].map(({ effect }) => Math.abs(effect)));
      const effects = (title, rows) =>
        rows.length > 0 && [
          h("h3", {}, title),
          bars(rows.slice(0, SHOWN_ROWS), { most, shown: isNumber ? written : points }),
        ];
      const visit = (id) =>
        button(id, () => (search.focus({ preventScroll: true }), explain(id)), ".quiet");
      const given = written(found.label ?? found.labels ?? found.value);
      const sure = found.score === undefined ? "" : `, at ${percent(found.score)}`;
      const verdict = found.known
        ? `Known as ${given}. The model says ${written(found.predicted)}${sure}.`
        : `Predicted as ${given}${sure}.`;
      drawing.select(idOf(found));
      explaining.warn(answer.warnings);
      fill(
        detail,
        h("h2", {}, dot(colourFor(found), found.known ? "" : ".hollow"), found.node),
        h("p", {}, verdict),
        bars(
          Object.entries(found.probabilities ?? {})
            .sort((a, b) => b[1] - a[1])
            .slice(0, SHOWN_ROWS),
        ),
        effects(
          "Neighbours that mattered",
          neighbors.map((each) => [visit(idOf(each)), each.effect]),
        ),
        effects(
          "Features that mattered",
          features.map(({ name, effect }) => [name, effect]),
        ),
        most > 0 &&
          h(
            "p.note",
            {},
            `${isNumber ? "What" : "Points of probability that"} the prediction would lose without each.`,
          ),
      );
    });

  const download = () =>
    runner.run(async (signal) => {
      const link = downloadLink(
        "labels.csv",
        await (await classify({ output: "csv" }, signal)).blob(),
      );
      link.click();
      URL.revokeObjectURL(link.href);
    });
  const find = (event) => (event.preventDefault(), explain(search.value));

  explaining.run(async (signal) => {
    const predictions = await draw(undefined, signal);
    // A node that the model is less sure of has more to explain.
    const open = predictions.filter(({ known }) => !known);
    const doubt = ({ score }) => Math.abs(score - TELLING_SCORE);
    const shown = open.length ? open : predictions;
    if (shown.length) explain(idOf(shown.reduce((a, b) => (doubt(b) < doubt(a) ? b : a))));
  });
  const top = h(
    "div.row.middle",
    {},
    h("b.grow", {}, scoreOf(fitted.validation)),
    button("Download the CSV", download),
  );
  const report = [baselinesOf(fitted.validation), columnsOf(fitted.columns)];
  const finder = h(
    "form.row",
    { onsubmit: find },
    field("Click a node, or find one", search, ".grow"),
    h("button", {}, "Find"),
  );
  return h(
    "div.with-side",
    {},
    h("div.card", {}, top, report, runner.view, drawing.canvas, legend, extent),
    h("div.card", {}, finder, explaining.fault, detail, explaining.warnings),
  );
}

function scoreOf(validation) {
  if (!validation) return "There were too few labels to score the model.";
  const { accuracy, mae } = validation;
  const score = accuracy === null ? `Off by ${written(mae)} on average` : `${percent(accuracy)} right`;
  return `${score} on ${count(validation.count)} labels that it had not seen.`;
}

function baselinesOf(validation) {
  if (!validation) return null;
  const { no_graph, majority } = validation.baselines;
  const score = ({ accuracy, mae }) => (accuracy === null ? written(mae) : percent(accuracy));
  return h(
    "p.note",
    {},
    `Without the graph: ${score(no_graph)}. `,
    `Always the ${majority.accuracy === null ? "mean" : "commonest class"}: ${score(majority)}.`,
  );
}

/** Of a wide table, the columns that were left out are the ones to see. */
function columnsOf(columns) {
  const [features, unused] = ["feature", "unused"].map((wanted) =>
    columns.filter(({ use }) => use === wanted),
  );
  const line = ({ name, type, use, reason }) =>
    h("li", {}, h("b", {}, name), ` (${type}): ${use === "unused" ? "not used, as " : ""}${reason}`);
  const more = features.length + unused.length - SHOWN_COLUMNS;
  return h(
    "details",
    {},
    h("summary", {}, `Columns: ${count(features.length)} used, ${count(unused.length)} left out`),
    h(
      "ul",
      {},
      [...unused, ...features].slice(0, SHOWN_COLUMNS).map(line),
      more > 0 && h("li", {}, `and ${count(more)} more`),
    ),
  );
}

const idOf = ({ node, type }) => (type ? `${type}:${node}` : node);

/** A class, a number or a list of classes, as text. */
function written(label) {
  if (Array.isArray(label)) return label.join(", ") || "none";
  return typeof label === "number"
    ? label.toLocaleString("en", { maximumSignificantDigits: 4 })
    : label;
}

const points = (effect) =>
  `${effect < 0 ? "" : "+"}${(100 * effect).toFixed(Math.abs(effect) < 0.001 ? 3 : 1)}`;
