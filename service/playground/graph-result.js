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
  let classes = [];

  const colourOf = (name) => {
    const place = classes.indexOf(name);
    return COLOURS[place] ?? `hsl(${place * GOLDEN_ANGLE} 55% 52%)`;
  };
  const dot = (color, kind = "") => h(`span.dot${kind}`, { style: { color } });

  async function draw(centre, signal) {
    const query = new URLSearchParams({ limit: isWhole ? MOST_DRAWN : NEIGHBOURHOOD });
    if (centre !== undefined) query.set("node", centre);
    const { nodes, edges, warnings } = await call(`v1/graphs/${graph.id}/neighborhood?${query}`, {
      signal,
    });
    const { predictions } = await (await classify({ node_ids: nodes }, signal)).json();
    classes = Object.keys(predictions[0].probabilities);
    drawing.show(
      predictions.map((each) => ({
        id: each.node,
        colour: colourOf(each.label),
        known: each.known,
      })),
      edges,
    );
    runner.warn(warnings);
    const entry = (mark, name) => h("span", {}, mark, name);
    fill(
      legend,
      classes.map((name) => entry(dot(colourOf(name)), name)),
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
      const answer = await (await classify({ node_ids: [node], explain: true }, signal)).json();
      if (!drawing.has(node)) await draw(node, signal);
      const [found] = answer.predictions;
      const { neighbors, features } = found.explanation;
      const most = Math.max(...[...neighbors, ...features].map(({ effect }) => Math.abs(effect)));
      const effects = (title, rows) =>
        rows.length > 0 && [
          h("h3", {}, title),
          bars(rows.slice(0, SHOWN_ROWS), { most, shown: points }),
        ];
      const visit = (id) =>
        button(id, () => (search.focus({ preventScroll: true }), explain(id)), ".quiet");
      const verdict = found.known
        ? `Known as ${found.label}. The model says ${found.predicted}, at ${percent(found.score)}.`
        : `Predicted as ${found.label}, at ${percent(found.score)}.`;
      drawing.select(node);
      explaining.warn(answer.warnings);
      fill(
        detail,
        h("h2", {}, dot(colourOf(found.label), found.known ? "" : ".hollow"), found.node),
        h("p", {}, verdict),
        bars(
          Object.entries(found.probabilities)
            .sort((a, b) => b[1] - a[1])
            .slice(0, SHOWN_ROWS),
        ),
        effects(
          "Neighbours that mattered",
          neighbors.map(({ node, effect }) => [visit(node), effect]),
        ),
        effects(
          "Features that mattered",
          features.map(({ name, effect }) => [name, effect]),
        ),
        most > 0 &&
          h("p.note", {}, "Points of probability that the prediction would lose without each."),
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
    explain(
      (open.length ? open : predictions).reduce((a, b) => (doubt(b) < doubt(a) ? b : a)).node,
    );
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
  return `${percent(validation.accuracy)} right on ${count(validation.count)} labels that it had not seen.`;
}

function baselinesOf(validation) {
  if (!validation) return null;
  const { no_graph, majority } = validation.baselines;
  return h(
    "p.note",
    {},
    `Without the graph: ${percent(no_graph.accuracy)}. `,
    `Always the commonest class: ${percent(majority.accuracy)}.`,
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

const points = (effect) =>
  `${effect < 0 ? "" : "+"}${(100 * effect).toFixed(Math.abs(effect) < 0.001 ? 3 : 1)}`;
