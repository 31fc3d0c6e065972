// The queue, the batch size and the latency, from `/metrics`, while the tab is shown.

import { call, send, storedKey } from "./api.js";
import { Runner, button, count, field, fill, h } from "./dom.js";

const POLL_MS = 1000;
const POINTS = 60;
const TRIAL = { clients: 4, texts: 8, seconds: 10 };
const SENTENCES = [
  "Good morning.",
  "Please check your order before you pay.",
  "The new library will open in the spring.",
];
const SVG = "http://www.w3.org/2000/svg";

// Each gets `now(series)` and `gain(series)`, which sum over labels, and the seconds between the two.
const GAUGES = [
  ["Requests a second", ({ gain, seconds }) => gain("request_seconds_count") / seconds],
  [
    "Mean latency, ms",
    ({ gain }) => (1000 * gain("request_seconds_sum")) / gain("request_seconds_count"),
  ],
  ["Mean batch size", ({ gain }) => gain("batch_rows_sum") / gain("batch_rows_count")],
  ["Waiting in the queue", ({ now }) => now("waiting_sequences")],
];

export function liveTab(panel, models) {
  const runner = new Runner();
  const gauges = GAUGES.map(([title, measure]) => ({ measure, ...gauge(title) }));
  const rows = h("tbody");
  const key = h("input", { type: "password", autocomplete: "off" });
  const keyForm = h(
    "form.row",
    { hidden: true },
    field("Key for /metrics", key, ".grow"),
    h("button", {}, "Use it"),
  );
  let before;

  async function refresh(signal) {
    const response = await send("metrics", { key: key.value.trim() || storedKey(), signal });
    const latest = { series: parse(await response.text()), time: performance.now() };
    const seconds = (latest.time - before?.time) / 1000;
    const reading = (model) => ({
      seconds,
      now: (name) => total(latest.series, name, model),
      gain: (name) =>
        Math.max(total(latest.series, name, model) - total(before?.series ?? [], name, model), 0),
    });
    if (before) for (const { measure, add } of gauges) add(measure(reading()));
    fill(
      rows,
      models.filter(({ fitted }) => !fitted).map((model) => modelRow(model, reading(model.id))),
    );
    before = latest;
  }

  async function poll() {
    let isRefused = false;
    if (panel.hidden || document.hidden) before = undefined;
    else {
      await runner.run((signal) =>
        refresh(signal).catch((error) => {
          isRefused = error.status === 401;
          throw new Error(error.message);
        }),
      );
    }
    keyForm.hidden = !isRefused;
    if (!isRefused) setTimeout(poll, POLL_MS);
  }

  keyForm.onsubmit = (event) => (event.preventDefault(), (keyForm.hidden = true), poll());
  const titles = ["Model", "Precision", "Replicas", "Waiting", "Running", "Batch size", "Tokens/s"];
  const table = h(
    "table.list",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        titles.map((title) => h("th", {}, title)),
      ),
    ),
    rows,
  );
  fill(
    panel,
    runner.view,
    keyForm,
    h(
      "div.gauges",
      {},
      gauges.map(({ view }) => view),
    ),
    h("div.card", {}, trial(models), h("div.scroll", { tabIndex: 0 }, table)),
  );
  poll();
}

/** Of the API's routes only, so that this page's own polling does not count. */
function parse(text) {
  return [...text.matchAll(/^attendant_(\w+)(?:\{(.*)\})? (\S+)$/gm)]
    .map(([, name, labels = "", value]) => ({ name, labels, value: Number(value) }))
    .filter(({ labels }) => !/route="\/(metrics|health|playground|docs|openapi|")/.test(labels));
}

const total = (series, wanted, model) =>
  series
    .filter(
      ({ name, labels }) => name === wanted && (!model || labels.includes(`model="${model}"`)),
    )
    .reduce((sum, { value }) => sum + value, 0);

const shown = (value) =>
  Number.isFinite(value) ? count(Number(value.toFixed(value < 100 ? 1 : 0))) : "–";

function modelRow({ id, precision }, { now, gain, seconds }) {
  const batch = gain("batch_rows_sum") / gain("batch_rows_count");
  const figures = [
    now("replicas"),
    now("waiting_sequences"),
    now("running_rows"),
    seconds && batch,
    gain("tokens_total") / seconds,
  ];
  return h(
    "tr",
    {},
    [id, precision, ...figures.map(shown)].map((cell) => h("td", {}, cell)),
  );
}

function gauge(title) {
  const [figure, values] = [h("p.figure", {}, "–"), []];
  const [chart, line] = ["svg", "polyline"].map((name) => document.createElementNS(SVG, name));
  const attributes = {
    class: "spark",
    viewBox: `0 0 ${POINTS - 1} 1`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  };
  for (const attribute of Object.entries(attributes)) chart.setAttribute(...attribute);
  chart.append(line);
  function add(value) {
    values.push(value || 0);
    values.splice(0, values.length - POINTS);
    const most = Math.max(...values) || 1;
    const points = values.map(
      (each, index) => `${POINTS - values.length + index},${1 - each / most}`,
    );
    line.setAttribute("points", points.join(" "));
    fill(figure, shown(value));
  }
  return {
    add,
    view: h("section.card", { "aria-label": title }, h("h3", {}, title), figure, chart),
  };
}

/** Some load to watch, for a server that has none. */
function trial(models) {
  const runner = new Runner();
  const model = models.find(
    ({ tasks }) => tasks.includes("translation") || tasks.includes("embedding"),
  );
  if (!model) return [];
  async function load(signal) {
    const pair = (await call("v1/languages")).data.find((each) => each.model === model.id);
    const end = performance.now() + 1000 * TRIAL.seconds;
    async function client(_, sent) {
      while (performance.now() < end) {
        const texts = Array.from(
          { length: TRIAL.texts },
          () => SENTENCES[sent++ % SENTENCES.length],
        );
        const body = pair ? { text: texts, ...pair } : { input: texts, model: model.id };
        await call(pair ? "v1/translate" : "v1/embeddings", { body, signal });
      }
    }
    // A browser opens only six connections to a server, and the metrics need one.
    await Promise.all(Array.from({ length: TRIAL.clients }, client));
  }
  const start = button(`Load ${model.id} for ${TRIAL.seconds} s`, () => runner.run(load));
  return [h("div.row.middle", {}, h("h2.grow", {}, "Models"), start), runner.view];
}
