// Attention maps: which tokens a model looked at, for each token that it read or wrote.

import { call } from "./api.js";
import { Runner, field, fill, h, offer, percent, select } from "./dom.js";

const MOST_SENTENCES = 50;
const SHOWN_CHARACTERS = 90;
/** The weights grow with the square of a text's length. */
const INSPECTED_CHARACTERS = 160;

/** `load` gets a signal and gives an attention map, or nothing to hide the view. */
function attentionMap(view, ...controls) {
  const runner = new Runner();
  const [layer, head] = [select([]), select([])];
  const map = h("div.scroll", { tabIndex: 0, role: "region", "aria-label": "Attention map" });
  let shown;

  function draw() {
    const chosen = (list, { value }) => (value === "" ? list : [list[value]]);
    const heads = chosen(shown.weights, layer).flatMap((heads) => chosen(heads, head));
    const mean = (query, key) =>
      heads.reduce((sum, each) => sum + each[query][key], 0) / heads.length;
    const row = (token, query) => {
      const weights = shown.key_tokens.map((_, key) => mean(query, key));
      const most = Math.max(...weights);
      const cell = (weight) =>
        h("td", { title: percent(weight), style: { "--share": percent(weight / most) } });
      return h("tr", {}, h("th", { scope: "row" }, spelled(token)), weights.map(cell));
    };
    const column = (token) => h("th", { scope: "col" }, h("span", {}, spelled(token)));
    const top = h("thead", {}, h("tr", {}, h("th"), shown.key_tokens.map(column)));
    fill(map, h("table.heat", {}, top, h("tbody", {}, shown.query_tokens.map(row))));
  }

  function hide() {
    runner.stop();
    fill(map);
    view.hidden = true;
  }

  const show = (load) =>
    runner.run(async (signal) => {
      shown = null;
      fill(map);
      if (!(shown = await load(signal))) return hide();
      const numbered = (list) => [["", "Mean of all"], ...list.map((_, index) => `${index}`)];
      offer(layer, numbered(shown.weights));
      offer(head, numbered(shown.weights[0]));
      draw();
    });

  layer.onchange = head.onchange = () => shown && draw();
  view.append(
    h("div.row", {}, controls, field("Layer", layer), field("Head", head)),
    ...runner.view,
    map,
  );
  return { show, hide };
}

/** For a translation: the source's tokens that the model looked at, as it wrote each token. */
export function crossAttention(models, pairs) {
  const sentence = select([]);
  const words =
    "Each row is a token that the model wrote. The stronger a cell, the more it looked at that token of the source.";
  const view = h("div.card", { hidden: true }, h("h2", {}, "Attention"), h("p.note", {}, words));
  const map = attentionMap(view, field("Sentence", sentence, ".grow"));
  let asked;

  async function load(signal) {
    const text = sentence.value;
    const whole = { ...asked, text, split_sentences: false, translation_memory: false };
    const [translation] = (await call("v1/translate", { body: whole, signal })).translations;
    const pair = pairs.find((p) => p.source === translation.source && p.target === asked.target);
    if (!pair) return null;
    const body = {
      model: asked.model,
      input: text,
      target: translation.text,
      pair: `${pair.source}-${pair.target}`,
    };
    const { cross } = await call("v1/attention", { body, signal });
    // A query is the token that was read. What the model wrote then is the next one.
    return cross && { ...cross, query_tokens: [...cross.query_tokens.slice(1), "(end)"] };
  }

  /** For the text that has just been translated with this request, by this model. */
  function show({ text, source, target, glossary }, model) {
    const parts = new Intl.Segmenter("en", { granularity: "sentence" }).segment(text);
    const sentences = [...parts].map((part) => part.segment.trim()).filter((s) => /\p{L}/u.test(s));
    const isShown = ({ id, attention, tasks }) =>
      id === model && attention && !tasks.includes("chat");
    if (!sentences.length || !models.some(isShown)) return map.hide();
    view.hidden = false;
    offer(
      sentence,
      sentences.slice(0, MOST_SENTENCES).map((s) => [s, s.slice(0, SHOWN_CHARACTERS)]),
    );
    asked = { source, target, glossary, model };
    map.show(load);
  }

  sentence.onchange = () => map.show(load);
  return { view, show, hide: map.hide };
}

/** For an encoder or a chat model: a text's attention to itself, computed when it is opened. */
export function selfAttention() {
  const words = `Each row is a token. The stronger a cell, the more it looked at that token. Only the first ${INSPECTED_CHARACTERS} characters are shown.`;
  const view = h(
    "details.attention",
    { hidden: true },
    h("summary", {}, "Attention"),
    h("p.note", {}, words),
  );
  const map = attentionMap(view);
  let body;

  async function load(signal) {
    const { encoder, decoder } = await call("v1/attention", { body, signal });
    return encoder ?? decoder;
  }

  function show(model, text) {
    if (!model.attention || !text.trim()) return map.hide();
    view.hidden = false;
    body = { model: model.id, input: [...text].slice(0, INSPECTED_CHARACTERS).join("") };
    view.ontoggle();
  }

  view.ontoggle = () => view.open && map.show(load);
  return { view, show, hide: map.hide };
}

const spelled = (token) => token.replace(/^[▁Ġ]/, "").replaceAll("Ċ", "↵") || "␣";
