// A card for each task that a served encoder of text does.

import { call } from "./api.js";
import { selfAttention } from "./attention.js";
import {
  Runner,
  bars,
  copyButton,
  doing,
  field,
  fill,
  h,
  heading,
  modelSelect,
  percent,
} from "./dom.js";

const PASSAGES =
  "Otters live by rivers and lakes.\nThe train to Oslo is late again.\nBeavers build their homes in streams.";
const STORY =
  "Ada Lovelace was born in London in 1815. She worked with Charles Babbage on the Analytical Engine.";
const TOP_LABELS = 5;

const lines = (text) => text.split("\n").filter((line) => line.trim());
const decimals = (value) => value.toFixed(2);
const dot = (one, other) => one.reduce((sum, value, index) => sum + value * other[index], 0);

/** Raw scores, which are drawn beside the largest. */
function scored(rows) {
  const most = Math.max(...rows.map(([, score]) => Math.abs(score)));
  return bars(rows, { most, shown: decimals });
}

/** The API counts in code points, and JavaScript's strings do not. */
function marked(text, spans) {
  const characters = [...text];
  const piece = (start, end) => characters.slice(start, end).join("");
  const parts = spans.map(({ start, end, label, score }, index) => [
    piece(spans[index - 1]?.end ?? 0, start),
    h("mark", { title: percent(score) }, piece(start, end), label && h("small", {}, label)),
  ]);
  return h("p", { dir: "auto" }, parts, piece(spans.at(-1)?.end ?? 0));
}

// `inputs` are [label, example, rows]. `body` and `show` get their values, in that order.
const CARDS = {
  embedding: {
    title: "Search by meaning",
    route: "embeddings",
    inputs: [
      ["Query", "Which animals live near water?", 1],
      ["Texts, one a line", PASSAGES, 3],
    ],
    body: (query, texts) => ({ input: [query, ...lines(texts)] }),
    show({ data }, _, texts) {
      const [query, ...vectors] = data.map(({ embedding }) => embedding);
      const cosine = (vector) =>
        dot(query, vector) / Math.sqrt(dot(query, query) * dot(vector, vector));
      const rows = lines(texts).map((text, index) => [text, cosine(vectors[index])]);
      const note = h(
        "p.note",
        {},
        `The cosine of each text's ${query.length} numbers to the query's.`,
      );
      return [
        bars(
          rows.sort((a, b) => b[1] - a[1]),
          { shown: decimals },
        ),
        note,
      ];
    },
  },
  classification: {
    title: "Classify",
    route: "classify",
    inputs: [
      ["Text", "A warm and funny film.", 2],
      ["Second text, for a model of pairs", "", 1],
    ],
    body: (text, pair) => ({ input: { text, text_pair: pair || null }, top_k: TOP_LABELS }),
    show({ results: [labels] }) {
      const rows = labels.map(({ label, score }) => [label, score]);
      return rows.length > 1 ? bars(rows) : scored(rows);
    },
  },
  rerank: {
    title: "Rerank",
    route: "rerank",
    inputs: [
      ["Query", "Where do otters live?", 1],
      ["Documents, one a line", PASSAGES, 3],
    ],
    body: (query, documents) => ({ query, documents: lines(documents), return_documents: true }),
    show: ({ results }) => bars(results.map((each) => [each.document.text, each.relevance_score])),
  },
  "fill-mask": {
    title: "Fill the gap",
    route: "fill-mask",
    inputs: [["Text with [MASK]", "The capital of France is [MASK].", 2]],
    body: (input) => ({ input }),
    show: ({ results }) =>
      results.map((mask) => bars(mask.map(({ token, score }) => [token, score]))),
  },
  entities: {
    title: "Find names",
    route: "entities",
    inputs: [["Text", STORY, 3]],
    body: (input) => ({ input }),
    show: ({ results: [found] }, text) => marked(text, found),
  },
  answer: {
    title: "Answer a question",
    route: "answer",
    inputs: [
      ["Question", "Who did Ada work with?", 1],
      ["Context", STORY, 3],
    ],
    body: (question, context) => ({ question, context }),
    show: (found, _, context) =>
      marked(context, found.answer ? [{ ...found, label: percent(found.score) }] : []),
  },
};

export const ENCODER_TASKS = Object.keys(CARDS);

export function encodersTab(panel, models) {
  // A model that reranks also classifies, but has no labels to show, so it comes last.
  const forTask = (task) =>
    doing(models, task).sort((a, b) => a.tasks.includes("rerank") - b.tasks.includes("rerank"));
  const served = ENCODER_TASKS.filter((task) => forTask(task).length);
  const card = (task) => textCard(CARDS[task], forTask(task));
  fill(panel, h("div.columns", {}, served.map(card)));
}

function textCard({ title, route, inputs, body, show }, models) {
  const [runner, model, result] = [
    new Runner(),
    modelSelect(models),
    h("div.stack", { "aria-live": "polite" }),
  ];
  const controls = inputs.map(([, value, rows]) =>
    rows > 1 ? h("textarea", { value, rows, dir: "auto" }) : h("input", { value, dir: "auto" }),
  );
  const attention = selfAttention();
  const truncate = h("input", { type: "checkbox" });
  const run = () =>
    runner.run(async (signal) => {
      const values = controls.map(({ value }) => value);
      fill(result);
      attention.hide();
      const answer = await call(`v1/${route}`, {
        body: {
          model: model.value,
          ...body(...values),
          ...(truncate.checked && { truncate: true }),
        },
        signal,
      });
      runner.warn(answer.warnings);
      const copy = copyButton("the answer as JSON", () => JSON.stringify(answer));
      fill(result, show(answer, ...values), h("div", {}, copy));
      attention.show(
        models.find(({ id }) => id === model.value),
        values[0],
      );
    });
  model.onchange = run;
  // Asking a model that is scaled to zero would start it.
  if (models[0].status === "ready") run();
  return h(
    "form.card",
    { "aria-label": title, onsubmit: (event) => (event.preventDefault(), run()) },
    heading(title, model),
    controls.map((control, index) => field(inputs[index][0], control)),
    h(
      "div.row.middle",
      {},
      h("button.primary", {}, "Run"),
      h("label.note", {}, truncate, " truncate a long text"),
    ),
    runner.view,
    result,
    attention.view,
  );
}
