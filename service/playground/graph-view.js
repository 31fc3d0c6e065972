// A stored graph's drawing, a search for its nodes, and the chosen node with what a fit says of it.

import { call } from "./api.js";
import { Runner, button, count, field, fill, h } from "./dom.js";
import { Drawing } from "./drawing.js";
import { unfitted, viewOfFit } from "./graph-result.js";

const MOST_DRAWN = 3000;
const NEIGHBOURHOOD = 500;
const MATCHES = 8;
const SHOWN_NEIGHBOURS = 12;

export function graphView(graph) {
  const [runner, choosing] = [new Runner(), new Runner()];
  const drawing = new Drawing((id) => choose(id));
  const [report, legend, extent] = [h("div.stack"), h("div.row.legend"), h("p.note")];
  const [matches, detail] = [h("div.stack.matches"), h("div.stack", { "aria-live": "polite" })];
  const search = h("input", { type: "search", placeholder: "Part of its name or id", dir: "auto" });
  const isWhole = graph.node_count <= MOST_DRAWN;
  const names = new Map();
  const nameOf = (id) => names.get(id) || id;
  const link = (id) =>
    button(nameOf(id), () => (search.focus({ preventScroll: true }), choose(id, true)), ".quiet");
  const page = { graph, nameOf, link, runner };
  let [fit, drawn] = [unfitted(page), null];

  async function around(node, limit, signal) {
    const query = new URLSearchParams(
      node === undefined ? { limit } : { limit, node, all_neighbors: limit > 1 },
    );
    const part = await call(`v1/graphs/${graph.id}/neighborhood?${query}`, { signal });
    part.nodes.forEach((id, at) => names.set(id, part.names[at]));
    return part;
  }
  page.learnNames = (ids, signal) =>
    Promise.all(ids.filter((id) => !names.has(id)).map((id) => around(id, 1, signal)));

  async function draw(centre, signal) {
    const { nodes, edges, warnings } = (drawn = await around(
      centre,
      isWhole ? MOST_DRAWN : NEIGHBOURHOOD,
      signal,
    ));
    drawing.show(
      nodes.map((id) => ({ id, name: nameOf(id) })),
      edges,
    );
    runner.warn(warnings);
    const part = `Drawn: the ${count(nodes.length)} nodes nearest to ${nameOf(nodes[0])}. Find another node to move there. `;
    fill(
      extent,
      !isWhole && part,
      "Drag to move, and scroll to zoom. By keyboard: arrows, + and -, and N or P for a node.",
    );
  }

  async function colour(signal) {
    const looks = await fit.looks(drawn.nodes, signal);
    drawing.colour(looks.of);
    fill(legend, looks.legend);
    return looks;
  }

  /** With `moves`, the node comes into view with all its neighbours. */
  async function describe(id, moves, signal) {
    fill(detail);
    if (moves && !isWhole) await draw(id, signal).then(() => colour(signal));
    drawing.select(id, moves);
    const { parts, warnings, mark } = await fit.describe(id, signal);
    const neighbours = drawing.neighbours(id);
    choosing.warn(warnings);
    fill(
      detail,
      h("h2", {}, mark, nameOf(id)),
      nameOf(id) !== id && h("p.note", {}, `Its id is ${id}.`),
      parts,
      h(
        "h3",
        {},
        `${count(neighbours.length)} neighbours${isWhole || moves ? "" : " in the drawing"}`,
      ),
      h(
        "div.row.neighbours",
        {},
        neighbours.slice(0, SHOWN_NEIGHBOURS).map(link),
        neighbours[SHOWN_NEIGHBOURS] && "…",
      ),
    );
  }

  const choose = (id, moves = false) => choosing.run((signal) => describe(id, moves, signal));

  function find(event) {
    event.preventDefault();
    if (!search.value.trim()) return;
    choosing.run(async (signal) => {
      fill(matches);
      const query = new URLSearchParams({ search: search.value, limit: MATCHES });
      const found = await call(`v1/graphs/${graph.id}/nodes?${query}`, { signal });
      if (!found.count) throw new Error(`no node has '${search.value}' in its name or id`);
      for (const { id, name } of found.data) names.set(id, name);
      if (found.count > 1)
        fill(
          matches,
          h("p.note", {}, `${count(found.count)} nodes match`),
          found.data.map(({ id }) => link(id)),
        );
      await describe(found.data[0].id, true, signal);
    });
  }

  const show = (fitted) =>
    runner.run(async (signal) => {
      choosing.stop();
      fit = fitted ? viewOfFit(page, fitted) : unfitted(page);
      fill(report, fit.report);
      fill(detail);
      if (!drawn) await draw(undefined, signal);
      const { telling } = await colour(signal);
      if (telling !== undefined) choose(telling);
    });

  const finder = h(
    "form.row",
    { onsubmit: find },
    field("Click a node, or find one", search, ".grow"),
    h("button", {}, "Find"),
  );
  const element = h(
    "div.with-side",
    {},
    h("div.card", {}, report, runner.view, drawing.canvas, legend, extent),
    h("div.card", {}, finder, choosing.fault, matches, detail, choosing.warnings),
  );
  return { element, show };
}
