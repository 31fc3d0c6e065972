// Two panes, a glossary, files, and the attention map.

import { call, discard, events, finished, form, patiently } from "./api.js";
import { crossAttention } from "./attention.js";
import {
  Activity,
  Runner,
  button,
  copyButton,
  downloadLink,
  dropZone,
  field,
  fill,
  h,
  offer,
  select,
} from "./dom.js";
import { routeOptions } from "./options.js";

const EXAMPLE = "The house is wonderful. We will meet at the station tomorrow morning.";
const TYPING_PAUSE_MS = 500;
const PIVOT = "en";
const languageNames = new Intl.DisplayNames("en", { type: "language" });

export function translateTab(panel, models) {
  const runner = new Runner();
  fill(panel, runner.view);
  runner.run(async () => build(panel, models, (await patiently("v1/languages")).data));
}

function build(panel, models, pairs) {
  const runner = new Runner();
  const sources = [...new Set(pairs.map((pair) => pair.source))];
  const source = select([["auto", "Detect the language"], ...named(sources)]);
  const target = select([]);
  const text = h("textarea.pane", { "aria-label": "Text", dir: "auto", placeholder: "Type here" });
  const output = h("output.pane", { "aria-label": "Translation", dir: "auto" });
  const note = h("p.note");
  const glossary = glossaryEditor(() => later());
  const attention = crossAttention(models, pairs);
  const options = () => ({
    source: source.value,
    target: target.value,
    glossary: glossary.terms(),
  });

  let timer;
  function later() {
    clearTimeout(timer);
    timer = setTimeout(translate, TYPING_PAUSE_MS);
  }

  const translate = () =>
    runner.run(async (signal) => {
      const started = performance.now();
      output.ariaBusy = true;
      let written = "";
      try {
        const body = { text: text.value, stream: true, ...options() };
        for await (const event of events("v1/translate", { body, signal })) {
          if ("delta" in event) {
            fill(output, (written += event.delta));
            continue;
          }
          runner.warn(event.warnings);
          const took = Math.round(performance.now() - started);
          fill(note, `${event.model} · ${event.usage.completion_tokens} tokens · ${took} ms`);
          attention.show(body, event.model);
        }
      } catch (error) {
        if (!signal.aborted) {
          fill(output, written);
          fill(note);
          attention.hide();
        }
        throw error;
      } finally {
        if (!signal.aborted) output.ariaBusy = false;
      }
    });

  function offerTargets() {
    const from = (code) =>
      pairs.filter((p) => code === "auto" || p.source === code).map((p) => p.target);
    const direct = from(source.value);
    const all = new Set([...direct, ...(direct.includes(PIVOT) ? from(PIVOT) : [])]);
    all.delete(source.value);
    offer(target, named([...all]));
  }

  text.value = sources.includes("en") ? EXAMPLE : "";
  source.value = sources.length === 1 ? sources[0] : "auto";
  offerTargets();
  target.value = pairs[0].target;
  text.oninput = later;
  source.onchange = () => (offerTargets(), translate());
  target.onchange = translate;
  fill(
    panel,
    h(
      "div.card",
      {},
      h(
        "div.columns",
        {},
        h("div.stack", {}, field("From (source)", source), text),
        h("div.stack", {}, field("To (target)", target), output),
      ),
      runner.view,
      h(
        "div.row.middle",
        {},
        h("div.grow", {}, note),
        copyButton("the translation", () => output.textContent),
      ),
      glossary.view,
      fileTranslator(panel, options),
    ),
    attention.view,
  );
  translate();
}

const named = (codes) =>
  codes.map((code) => [code, nameOf(code)]).sort((one, other) => one[1].localeCompare(other[1]));

function nameOf(code) {
  try {
    return languageNames.of(code);
  } catch {
    return code;
  }
}

function glossaryEditor(onChange) {
  const rows = h("div.stack", { oninput: onChange });
  function addRow() {
    const cell = (label) =>
      h("input.grow", { "aria-label": label, placeholder: label, dir: "auto" });
    const remove = button("Remove", () => (row.remove(), add.focus(), onChange()), ".quiet");
    const row = h("div.row.middle", {}, cell("Term"), cell("Its translation"), remove);
    rows.append(row);
    return row;
  }
  const add = button("Add a term", () => addRow().firstChild.focus(), ".quiet");
  addRow();
  function terms() {
    const entries = [...rows.children]
      .map((row) => [...row.querySelectorAll("input")].map((input) => input.value.trim()))
      .filter((entry) => entry.every(Boolean));
    const chosen = Object.fromEntries(entries);
    const clash = entries.find(([term, wanted]) => chosen[term] !== wanted);
    if (clash) throw new Error(`the glossary gives '${clash[0]}' two translations`);
    return chosen;
  }
  const summary = h("summary", {}, "Glossary: terms that must be translated your way");
  return { terms, view: h("details", {}, summary, h("div.stack", {}, rows, h("div", {}, add))) };
}

function fileTranslator(area, options) {
  const runner = new Runner();
  const activity = new Activity(runner);
  const links = h("div.row");
  const isWanted = (name) => ["format", "encoding"].includes(name);
  const reading = routeOptions(
    "How to read a file",
    "/v1/translate/file",
    isWanted,
    () => files && start(),
  );
  let files;

  async function translate(file, signal) {
    const { glossary, ...languages } = options();
    const fields = { ...languages, ...reading.values(), glossary: JSON.stringify(glossary) };
    const job = await call("v1/translate/file", {
      body: form({ file, ...fields, async: true, output: "json" }),
    });
    await finished(job, signal, ({ progress }) =>
      activity.say(`Translating ${file.name}`, progress),
    );
    const result = await patiently(`v1/jobs/${job.id}/output`).finally(() =>
      discard(`v1/jobs/${job.id}`),
    );
    signal.throwIfAborted();
    const bytes = Uint8Array.from(atob(result.content_base64), (byte) => byte.charCodeAt(0));
    links.append(downloadLink(result.filename, bytes));
    return result.warnings;
  }

  const start = () =>
    activity.run("Sending", async (signal) => {
      for (const link of links.children) URL.revokeObjectURL(link.href);
      fill(links);
      await runner.each(files, signal, (file) => translate(file, signal));
    });

  function onFiles(dropped) {
    if (files && files.map(({ name }) => name).join() !== dropped.map(({ name }) => name).join())
      reading.set({});
    files = dropped;
    start();
  }
  const words = "Drop documents, subtitles or localisation files here, or";
  return [
    dropZone(words, "choose files", onFiles, { area, multiple: true }),
    reading.view,
    activity.view,
    runner.view,
    links,
  ];
}
