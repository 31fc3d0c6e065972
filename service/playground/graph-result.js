// What a fit adds to a graph's view. Each kind has a `report`, the nodes' `looks`, and `describe`.

import { call, send } from "./api.js";
import { bars, button, count, downloadLink, h, percent } from "./dom.js";

const SHOWN_ROWS = 5;
const RECOMMENDED = 10;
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

const colourAt = (place) => COLOURS[place] ?? `hsl(${place * GOLDEN_ANGLE} 55% 52%)`;
const dot = (color, kind = "") => h(`span.dot${kind}`, { style: { color } });
const legendEntry = (mark, name) => h("span", {}, mark, name);

export const viewOfFit = (page, fit) =>
  ({ node: labels, link: links, graph: graphLabels })[fit.task](page, fit);

/** Nodes are coloured by their type. */
export function unfitted({ graph }) {
  const types = graph.node_types.map(({ name }) => name);
  const placeOf = (id) => Math.max(types.indexOf(id.split(":")[0]), 0);
  return {
    report: [],
    looks: async () => ({
      of: (id) => ({ colour: colourAt(placeOf(id)), known: true }),
      legend: types.map((name, place) => legendEntry(dot(colourAt(place)), name)),
    }),
    describe: async () => ({}),
  };
}

function links(page, { model, result: { validation } }) {
  const plain = unfitted(page);
  const score = ({ precision_at_k, auc }) =>
    precision_at_k === null ? `an AUC of ${auc.toFixed(2)}` : percent(precision_at_k);
  const popularity = validation?.baselines?.popularity;
  const measure = validation?.k
    ? `Of the top ${validation.k} links for a node, ${score(validation)} are right`
    : validation && `It has ${score(validation)}`;
  return {
    report: [
      h(
        "b",
        {},
        validation
          ? `${measure}, on ${count(validation.count)} edges that it had not seen.`
          : "There were too few edges to score the model.",
      ),
      popularity && h("p.note", {}, `Always the most linked: ${score(popularity)}.`),
    ],
    looks: async (nodes) => ({ ...(await plain.looks()), telling: nodes[0] }),
    async describe(id, signal) {
      const body = { model, graph: page.graph.id, node_ids: [id], top_k: RECOMMENDED };
      const answer = await call("v1/graphs/predict-links", { body, signal });
      const rows = answer.links.map(({ target: node, target_type: type, score }) => [
        idOf({ node, type }),
        score,
      ]);
      await page.learnNames(
        rows.map(([target]) => target),
        signal,
      );
      const shown = bars(
        rows.map(([target, score]) => [page.link(target), score]),
        { shown: (score) => score.toFixed(2) },
      );
      return { parts: [h("h3", {}, "Recommended links"), shown], warnings: answer.warnings };
    },
  };
}

function graphLabels(page, fit) {
  const body = { model: fit.model, graph: page.graph.id };
  return { ...unfitted(page), report: labelReport(page, fit, "v1/graphs/classify", body) };
}

function labels(page, fit) {
  const { model, label } = fit;
  const asked = { model, graph: page.graph.id, label };
  const classify = (more, signal) =>
    call("v1/graphs/classify-nodes", { body: { ...asked, ...more }, signal });
  const ownType = page.graph.node_types.find(({ name }) => label.startsWith(`${name}.`))?.name;
  const isPredicted = (id) => !ownType || id.startsWith(`${ownType}:`);
  let [classes, range] = [[], []];

  const shadeOf = (value) =>
    `hsl(${215 - (190 * (value - range[0])) / (range[1] - range[0] || 1)} 70% 52%)`;
  function colourFor({ label, labels, value }) {
    if (value !== undefined) return shadeOf(value);
    const name = label ?? labels[0];
    return name === undefined ? GREY : colourAt(classes.indexOf(name));
  }

  async function looks(nodes, signal) {
    const own = nodes.filter(isPredicted);
    const predictions = own.length ? (await classify({ node_ids: own }, signal)).predictions : [];
    const values = predictions.map(({ value }) => value).filter((value) => value !== undefined);
    classes = Object.keys(predictions[0]?.probabilities ?? {});
    range = values.length ? [Math.min(...values), Math.max(...values)] : [];
    const byId = new Map(predictions.map((each) => [idOf(each), each]));
    // A node that the model is less sure of has more to explain.
    const doubt = ({ known, score = 0 }) => known + Math.abs(score - TELLING_SCORE);
    const [telling] = predictions.toSorted((one, other) => doubt(one) - doubt(other));
    return {
      of: (id) =>
        byId.has(id)
          ? { colour: colourFor(byId.get(id)), known: byId.get(id).known }
          : { colour: GREY, known: true },
      legend: [
        classes.map((name, place) => legendEntry(dot(colourAt(place)), name)),
        range.map((value) => legendEntry(dot(shadeOf(value)), written(value))),
        h("span.grow"),
        legendEntry(dot("var(--soft)"), "known"),
        legendEntry(dot("var(--soft)", ".hollow"), "predicted"),
      ],
      telling: telling && idOf(telling),
    };
  }

  async function describe(id, signal) {
    if (!isPredicted(id)) return { parts: h("p", {}, `Only ${ownType} are predicted.`) };
    const { predictions, warnings } = await classify({ node_ids: [id], explain: true }, signal);
    const [found] = predictions;
    const isNumber = found.value !== undefined;
    const [neighbors, features] = [found.explanation.neighbors, found.explanation.features].map(
      (all) => all.slice(0, SHOWN_ROWS),
    );
    await page.learnNames(neighbors.map(idOf), signal);
    const most = Math.max(...[...neighbors, ...features].map(({ effect }) => Math.abs(effect)));
    const effects = (title, rows) =>
      rows.length > 0 && [
        h("h3", {}, title),
        bars(rows, { most, shown: isNumber ? written : points }),
      ];
    const given = written(found.label ?? found.labels ?? found.value);
    const sure = found.score === undefined ? "" : `, at ${percent(found.score)}`;
    const verdict = found.known
      ? `Known as ${given}. The model says ${written(found.predicted)}${sure}.`
      : `Predicted as ${given}${sure}.`;
    const likeliest = Object.entries(found.probabilities ?? {}).sort((a, b) => b[1] - a[1]);
    const unit = isNumber ? "What" : "Points of probability that";
    const parts = [
      h("p", {}, verdict),
      bars(likeliest.slice(0, SHOWN_ROWS)),
      effects(
        "Neighbours that mattered",
        neighbors.map((each) => [page.link(idOf(each)), each.effect]),
      ),
      effects(
        "Features that mattered",
        features.map(({ name, effect }) => [name, effect]),
      ),
      most > 0 && h("p.note", {}, `${unit} the prediction would lose without each.`),
    ];
    return { parts, warnings, mark: dot(colourFor(found), found.known ? "" : ".hollow") };
  }

  return { report: labelReport(page, fit, "v1/graphs/classify-nodes", asked), looks, describe };
}

function labelReport({ runner }, { label, result: { validation } }, route, body) {
  const download = () =>
    runner.run(async (signal) => {
      const response = await send(route, { body: { ...body, output: "csv" }, signal });
      const link = downloadLink("labels.csv", await response.blob());
      link.click();
      URL.revokeObjectURL(link.href);
    });
  const top = (words) =>
    h("div.row.middle", {}, h("b.grow", {}, words), button("Download the CSV", download));
  if (!validation) return top(`There were too few labels in ${label} to score the model.`);
  const score = ({ accuracy, mae }) =>
    accuracy === null ? `off by ${written(mae)} on average` : `${percent(accuracy)} right`;
  const { no_graph, majority } = validation.baselines;
  return [
    top(
      `${label}: ${score(validation)}, on ${count(validation.count)} labels that the model had not seen.`,
    ),
    h(
      "p.note",
      {},
      no_graph && `Without the graph: ${score(no_graph)}. `,
      `Always the ${majority.accuracy === null ? "mean" : "commonest class"}: ${score(majority)}.`,
    ),
  ];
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
