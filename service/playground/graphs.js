// Upload a graph, fit a model on its known labels, and look at the result.

import { call, discard, form, patiently, pause, send } from "./api.js";
import { Runner, button, count, dropZone, field, fill, h, offer, select } from "./dom.js";
import { graphResult } from "./graph-result.js";

const POLL_MS = 500;
const EDGE_NAME = /edge|link|relation|cite|citation/i;
const EDGE_HEADER = /source|target|from|start|src/i;
const LABEL_NAME = /^(label|class|y)$/i;

export function graphsTab(panel) {
  const runner = new Runner();
  const summary = h("p");
  const label = select([]);
  const progress = h("progress", { hidden: true, "aria-label": "Progress" });
  const fitButton = button("Fit and label", () => working(fit), ".primary");
  const [unlabeled, types] = ["unknown, or []", '{"zip": "category"}'].map((placeholder) =>
    h("input", { size: 16, placeholder }),
  );
  const choice = h(
    "div.row",
    { hidden: true },
    field("Column of known labels", label),
    field("unlabeled_values", unlabeled),
    field("column_types", types),
    fitButton,
  );
  const reading = readingOptions(() => files && working(upload));
  const result = h("div");
  const stored = {};
  let files, graph;

  /** The page keeps nothing on the server past its own use of it. */
  function forget(...kinds) {
    for (const kind of kinds.filter((kind) => stored[kind])) {
      discard(`v1/${kind}/${stored[kind]}`);
      delete stored[kind];
    }
    fill(result);
  }

  /** It is never cancelled, or the page would not learn what it has to delete. */
  async function store(kind, path, body, signal) {
    const made = await call(path, { body });
    if (signal.aborted) discard(`v1/${kind}/${made.id}`);
    signal.throwIfAborted();
    stored[kind] = made.id;
    return made;
  }

  const working = (work) =>
    runner.run(async (signal) => {
      progress.removeAttribute("value");
      progress.hidden = false;
      await work(signal).finally(() => (progress.hidden ||= !signal.aborted));
    });

  async function upload(signal) {
    forget("jobs", "models", "graphs");
    choice.hidden = true;
    unlabeled.value = types.value = "";
    fill(summary);
    const body = form({ ...(await byRole(files)), ...reading.values() });
    graph = await store("graphs", "v1/graphs", body, signal);
    const kind = graph.directed ? "directed edges" : "edges";
    const names = files.map((file) => file.name).join(" and ");
    fill(
      summary,
      h("b", {}, `${count(graph.node_count)} nodes, ${count(graph.edge_count)} ${kind}`),
      ` in ${names}`,
    );
    runner.warn(graph.warnings);
    const columns = graph.columns.filter(({ type }) => !["vector", "list", "empty"].includes(type));
    if (!columns.length)
      throw new Error("the nodes have no column of labels; add a table of nodes that has one");
    offer(
      label,
      columns.map(({ name, missing }) => [
        name,
        graph.node_types.length
          ? `${name} (${count(missing)} empty)`
          : `${name} (${count(graph.node_count - missing)} filled)`,
      ]),
    );
    label.value = likeliestLabel(columns).name;
    choice.hidden = false;
    fitButton.focus();
  }

  async function fit(signal) {
    forget("jobs", "models");
    const [name, column] = [
      `playground-${crypto.getRandomValues(new Uint32Array(2)).join("")}`,
      label.value,
    ];
    const body = { name, label: column, structure: true };
    const query = new URLSearchParams({
      unlabeled_values: unlabeled.value,
      column_types: types.value,
    });
    let job = await store("jobs", `v1/graphs/${graph.id}/fit?${query}`, body, signal);
    stored.models = name;
    while (["queued", "running"].includes(job.status)) {
      if (job.progress) progress.value = job.progress;
      await pause(POLL_MS);
      job = await patiently(`v1/jobs/${job.id}`, { signal });
    }
    if (!job.result) {
      delete stored.models;
      throw new Error(job.error?.message ?? "the fit was cancelled");
    }
    runner.warn([...graph.warnings, ...job.result.warnings]);
    fill(result, graphResult({ graph, model: name, label: column, fitted: job.result }));
  }

  const loadExample = () =>
    working(async (signal) => {
      const fetched = async (name) =>
        new File([await (await send(`v1/examples/${name}`, { signal })).blob()], name);
      files = await Promise.all(["papers.csv", "citations.csv"].map(fetched));
      reading.reset();
      await upload(signal);
    });
  const onFiles = (dropped) => ((files = dropped), working(upload));
  const words =
    "Drop one file (GraphML, GEXF, GML, JSON, NPZ, an edge list) or two tables of nodes and edges here, or";

  addEventListener("pagehide", () => (forget("jobs", "models", "graphs"), (choice.hidden = true)));
  fill(
    panel,
    h(
      "div.card",
      {},
      h(
        "div.row.middle",
        {},
        h(
          "p.grow",
          {},
          "Give a graph in which some nodes have a label. A graph network learns from those, and labels the rest.",
        ),
        button("Load the example", loadExample),
      ),
      dropZone(words, "choose files", onFiles, { area: panel, multiple: true }),
      reading.view,
      summary,
      choice,
      progress,
      runner.view,
    ),
    result,
  );
}

/** Which of two tables holds the edges: by its name, its header, or else its fewer columns. */
async function byRole(files) {
  if (files.length > 2) throw new Error("give one file, or two: a table of nodes and one of edges");
  if (files.length === 1) return { file: files[0] };
  const [one, other] = await Promise.all(
    files.map(async (file) => {
      const [header] = (await file.slice(0, 4096).text()).split("\n");
      return (
        4 * EDGE_NAME.test(file.name) +
        2 * EDGE_HEADER.test(header) +
        1 / header.split(/[,;\t ]/).length
      );
    }),
  );
  const [nodes, edges] = one > other ? files.toReversed() : files;
  return { nodes, edges };
}

function likeliestLabel(columns) {
  const rank = ({ name, type, missing }) =>
    2 * (type === "category" && name !== "split") +
    (missing > 0) +
    4 * (type !== "name" && type !== "text" && LABEL_NAME.test(name));
  return columns.reduce((best, column) => (rank(column) >= rank(best) ? column : best));
}

/** The API's fields for what a file leaves open, under the names that its messages use. */
function readingOptions(onChange) {
  const choices = (...values) => select([["", "default"], ...values]);
  const controls = {
    on_duplicate: choices("first"),
    on_missing_node: choices("add"),
    directed: choices("true", "false"),
    header: choices("true", "false"),
    decimal: choices(".", ","),
  };
  for (const name of [
    "id_column",
    "source_column",
    "target_column",
    "weight_column",
    "delimiter",
    "encoding",
  ]) {
    controls[name] = h("input", { size: 10, placeholder: "default" });
  }
  const entries = Object.entries(controls);
  const row = h(
    "div.row",
    { onchange: onChange },
    entries.map((entry) => field(...entry)),
  );
  return {
    values: () => Object.fromEntries(entries.map(([name, { value }]) => [name, value])),
    reset: () => entries.forEach(([, control]) => (control.value = "")),
    view: h("details", {}, h("summary", {}, "How to read the files"), row),
  };
}
