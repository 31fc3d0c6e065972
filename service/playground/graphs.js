// Upload a graph, look at it, and fit a model that labels its nodes or recommends links.

import { call, discard, finished, form, send } from "./api.js";
import { Activity, Runner, button, count, dropZone, fill, h } from "./dom.js";
import { fileList, uploadOf, withFiles } from "./graph-files.js";
import { fitForm } from "./graph-fit.js";
import { graphView } from "./graph-view.js";
import { routeOptions } from "./options.js";

/** The server deletes what the page has stored after this long, however the page was left. */
const EXPIRES_IN = 24 * 3600;
const SAVED = "attendant.graph";
const NOT_READING = ["file", "nodes", "edges", "expires_in", "column_types"];
const TRAINED = 0.94;

export function graphsTab(panel) {
  // A fit has its own, so that an upload which fails does not cancel it.
  const [runner, fitter] = [new Runner(), new Runner()];
  const [activity, training] = [new Activity(runner), new Activity(fitter)];
  const fitButton = button("", () => training.run("Starting the fit", fit), ".primary");
  const choice = fitForm((task) =>
    fill(fitButton, task === "link" ? "Fit and recommend" : "Fit and label"),
  );
  const reading = routeOptions(
    "How to read the files",
    "/v1/graphs",
    (name) => !NOT_READING.includes(name),
    () => listed.length && read(listed),
  );
  const [list, summary, result] = [h("div.stack"), h("p"), h("div")];
  const undo = button("", back, ".quiet");
  const fitting = h(
    "div.stack",
    { hidden: true },
    h("div.row", {}, choice.main, fitButton),
    choice.details,
  );
  // Each of the two has a stored `graph`, the files and options that made it, and any `job` and `fit`.
  let [current, earlier] = [null, null];
  let [listed, view] = [[], null];

  function save() {
    try {
      sessionStorage.setItem(
        SAVED,
        JSON.stringify({ ...current, listed: [], graph: { id: current.graph.id } }),
      );
    } catch {
      sessionStorage.removeItem(SAVED);
    }
  }

  function forget(work, ...kinds) {
    const ids = { graphs: work?.graph.id, models: work?.fit?.model };
    for (const kind of kinds.filter((kind) => ids[kind])) discard(`v1/${kind}/${ids[kind]}`);
  }

  function showFiles(files) {
    listed = files;
    fill(list, listed.length > 0 && fileList(listed, read));
  }

  function show(work) {
    training.run("", async () => {});
    const { graph, names, fit, choices } = (current = work);
    const size = `${count(graph.node_count)} nodes, ${count(graph.edge_count)} ${graph.directed ? "directed " : ""}edges`;
    fill(
      summary,
      h("b", {}, size),
      ` in ${names} `,
      earlier && fill(undo, `Back to ${earlier.names}`),
    );
    showFiles(work.listed);
    reading.set(work.options);
    choice.show(graph, choices);
    fitting.hidden = false;
    view = graphView(graph);
    fill(result, view.element);
    showFit(fit);
    save();
  }

  function showFit(fit) {
    runner.warn([...current.graph.warnings, ...(fit?.result.warnings ?? [])]);
    if (fit) choice.showUses(fit.result.columns);
    view.show(fit);
  }

  function back() {
    activity.run("", async () => {
      const work = earlier;
      earlier = current;
      show(work);
    });
  }

  /** A file that is no graph leaves the list, and stops neither the others nor what is shown. */
  const read = (files, fallback) =>
    activity.run("Reading the files", async (signal) => {
      const refusals = [];
      for (let left = files; ;) {
        try {
          await upload(left, signal);
          break;
        } catch (error) {
          const isCause = ({ file }) => error.message.startsWith(`'${file.name}' is not a graph`);
          if (!left.some(isCause)) throw error;
          refusals.push(error.message);
          left = left.filter((each) => !isCause(each));
          if (fallback && left.every((each) => fallback.listed.includes(each))) {
            showFiles(fallback.listed);
            reading.set(fallback.options);
            break;
          }
        }
      }
      if (refusals.length) throw new Error(refusals.join(". "));
    });

  async function upload(files, signal) {
    showFiles(files);
    const [fields, options] = [uploadOf(files), reading.values()];
    if (!fields) return runner.warn(files.length ? [{ message: "Now add a table of edges." }] : []);
    // It is never cancelled, so that the page learns what it has to delete.
    const graph = await call("v1/graphs", {
      body: form({ ...fields, ...options, expires_in: EXPIRES_IN }),
    });
    if (signal.aborted) discard(`v1/graphs/${graph.id}`);
    signal.throwIfAborted();
    // Work that has a fit is worth more than a later one that has none.
    const isKept = current?.fit || !earlier?.fit;
    forget(isKept ? earlier : current, "models", "graphs");
    if (isKept) earlier = current;
    const names = new Intl.ListFormat("en").format(files.map(({ file }) => file.name));
    show({ graph, listed: files, options, names });
    fitButton.focus({ preventScroll: true });
  }

  async function fit(signal) {
    const choices = choice.values();
    if (choices.label === "") throw new Error("choose the column of known labels");
    const name = `playground-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
    const usual = choices.task === "node" && !choices.split_time ? { structure: true } : {};
    const body = form({ name, expires_in: EXPIRES_IN, ...usual, ...choices });
    const { id } = await call(`v1/graphs/${current.graph.id}/fit`, { body }).catch(ifExpired);
    if (signal.aborted) return discard(`v1/jobs/${id}`);
    Object.assign(current, { choices, job: { id, name } });
    save();
    await follow(signal);
  }

  async function follow(signal) {
    const work = current;
    const { job, choices } = work;
    const say = ({ status, progress }) => training.say(stageOf(status, progress), progress);
    try {
      const result = await finished({ id: job.id, status: "queued" }, signal, say);
      discard(`v1/jobs/${job.id}`);
      forget(work, "models");
      showFit((work.fit = { model: job.name, task: choices.task, label: choices.label, result }));
    } finally {
      if (work.job === job) delete work.job;
      save();
    }
  }

  async function onFiles(files) {
    const fallback = { listed, options: reading.values() };
    const next = await withFiles(listed, files);
    if (!next.some((each) => listed.includes(each))) reading.set({});
    read(next, fallback);
  }

  const loadExample = () =>
    activity.run("Fetching the example", async (signal) => {
      const fetched = async (name) =>
        new File([await (await send(`v1/examples/${name}`, { signal })).blob()], name);
      const files = await Promise.all(["papers.csv", "citations.csv"].map(fetched));
      reading.set({});
      await upload(await withFiles([], files), signal);
    });

  async function restore(signal) {
    const saved = JSON.parse(sessionStorage.getItem(SAVED));
    await Promise.all([reading.ready, choice.ready]);
    const graph = saved && (await call(`v1/graphs/${saved.graph.id}`).catch(() => null));
    if (!graph || signal.aborted) return;
    show({ ...saved, graph });
    if (current.job) training.run("", follow);
  }

  const startAnew = () => (showFiles([]), reading.set({}));
  const intro =
    "Give a graph. A graph network labels its nodes, from those that have a label, or recommends links.";
  const words =
    "Drop one file (GraphML, GEXF, GML, JSON, NPZ, an edge list), or tables of nodes and edges, here, or";
  fill(
    panel,
    h(
      "div.card",
      {},
      h(
        "div.row.middle",
        {},
        h("p.grow", {}, intro),
        button("Clear the files", startAnew, ".quiet"),
        button("Load the example", loadExample),
      ),
      dropZone(words, "choose files", onFiles, { area: panel, multiple: true }),
      list,
      reading.view,
      summary,
      fitting,
      activity.view,
      training.view,
      fitter.view,
      runner.view,
    ),
    result,
  );
  activity.run("Loading", restore);
}

function stageOf(status, progress) {
  if (status === "queued") return "Waiting for a worker";
  if (!progress) return "Preparing the features";
  return progress < TRAINED
    ? `Training, ${Math.round(100 * progress)}%`
    : "Exporting and verifying the model";
}

function ifExpired(error) {
  throw error.code === "graph_not_found"
    ? new Error("the graph has expired; add its files again")
    : error;
}
