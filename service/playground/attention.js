// Which words of a sentence the model looked at, as it wrote each word of the translation.

import { call } from "./api.js";
import { Runner, field, fill, h, offer, percent, select } from "./dom.js";

const MOST_SENTENCES = 50;
const SHOWN_CHARACTERS = 90;

export function attentionCard(models, pairs) {
  const runner = new Runner();
  const [sentence, layer, head] = [select([]), select([]), select([])];
  const map = h("div.scroll", { tabIndex: 0, role: "region", "aria-label": "Attention map" });
  const view = h(
    "div.card",
    { hidden: true },
    h("h2", {}, "Attention"),
    h(
      "p.note",
      {},
      "Each row is a token that the model wrote. The stronger a cell, the more it looked at that token of the source.",
    ),
    h(
      "div.row",
      {},
      field("Sentence", sentence, ".grow"),
      field("Layer", layer),
      field("Head", head),
    ),
    runner.view,
    map,
  );
  let asked, cross;

  const load = () =>
    runner.run(async (signal) => {
      fill(map);
      const text = sentence.value;
      const whole = { ...asked, text, split_sentences: false };
      const [translation] = (await call("v1/translate", { body: whole, signal })).translations;
      const pair = pairs.find((p) => p.source === translation.source && p.target === asked.target);
      if (!pair) return void (view.hidden = true);
      const body = { model: asked.model, input: text, target: translation.text };
      body.pair = `${pair.source}-${pair.target}`;
      ({ cross } = await call("v1/attention", { body, signal }));
      const numbered = (list) => [["", "Mean of all"], ...list.map((_, index) => `${index}`)];
      offer(layer, numbered(cross.weights));
      offer(head, numbered(cross.weights[0]));
      draw();
    });

  function draw() {
    const chosen = (list, { value }) => (value === "" ? list : [list[value]]);
    const heads = chosen(cross.weights, layer).flatMap((heads) => chosen(heads, head));
    const mean = (query, key) =>
      heads.reduce((sum, each) => sum + each[query][key], 0) / heads.length;
    // A query is the token that was read. What the model wrote then is the next one.
    const written = [...cross.query_tokens.slice(1), "(end)"];
    const row = (token, query) => {
      const weights = cross.key_tokens.map((_, key) => mean(query, key));
      const cell = (weight) =>
        h("td", {
          title: percent(weight),
          style: { "--share": percent(weight / Math.max(...weights)) },
        });
      return h("tr", {}, h("th", { scope: "row" }, spelled(token)), weights.map(cell));
    };
    const column = (token) => h("th", { scope: "col" }, h("span", {}, spelled(token)));
    const top = h("thead", {}, h("tr", {}, h("th"), cross.key_tokens.map(column)));
    fill(map, h("table.heat", {}, top, h("tbody", {}, written.map(row))));
  }

  /** For the text that has just been translated with this request, by this model. */
  function show({ text, source, target, glossary }, model) {
    const parts = new Intl.Segmenter("en", { granularity: "sentence" }).segment(text);
    const sentences = [...parts].map((part) => part.segment.trim()).filter((s) => /\p{L}/u.test(s));
    view.hidden =
      !sentences.length || !models.some(({ id, attention }) => id === model && attention);
    if (view.hidden) return runner.stop();
    offer(
      sentence,
      sentences.slice(0, MOST_SENTENCES).map((s) => [s, s.slice(0, SHOWN_CHARACTERS)]),
    );
    asked = { source, target, glossary, model };
    load();
  }

  sentence.onchange = load;
  layer.onchange = head.onchange = draw;
  return { view, show };
}

const spelled = (token) => token.replace(/^[▁Ġ]/, "") || "␣";
