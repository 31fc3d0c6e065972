// The pieces that all tabs are built of. A string is only ever added as text, never as markup.

const COPIED_MS = 1500;

export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key === "style")
      Object.entries(value).forEach((rule) => element.style.setProperty(...rule));
    else if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const field = (label, control, kind = "") =>
  h(`label.field${kind}`, {}, h("span", {}, label), control);

export const button = (label, onclick, kind = "") =>
  h(`button${kind}`, { type: "button", onclick }, label);

/** Copies what `text()` gives. The clipboard's own interface needs HTTPS or localhost. */
export function copyButton(what, text) {
  async function copy() {
    if (navigator.clipboard) return navigator.clipboard.writeText(text());
    const area = h("textarea", { value: text() });
    made.after(area);
    area.select();
    document.execCommand("copy");
    area.remove();
    made.focus();
  }
  async function onclick() {
    const said = await copy().then(
      () => "Copied",
      () => "Not allowed to copy",
    );
    fill(made, said);
    setTimeout(() => fill(made, "Copy"), COPIED_MS);
  }
  const made = button("Copy", onclick, ".quiet");
  made.ariaLabel = `Copy ${what}`;
  return made;
}

/** Each choice is a value, or a value and its label. The choice stays, if it is still there. */
export function offer(select, choices) {
  const [before, pairs] = [select.value, choices.map((c) => (Array.isArray(c) ? c : [c, c]))];
  fill(
    select,
    pairs.map(([value, label]) => new Option(label, value, false, value === before)),
  );
  return select;
}

export const select = (choices, properties) => offer(h("select", properties), choices);
export const doing = (models, task) => models.filter((model) => model.tasks.includes(task));
export const modelSelect = (models) => select(models.map((model) => model.id));
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const count = (number) => number.toLocaleString("en");

/** A card's title, beside its choice of model. */
export function heading(title, model) {
  model.ariaLabel = "Model";
  return h("div.row.middle", {}, h("h2.grow", {}, title), model);
}

/** Rows of [label, value]. A bar is full at `most`, and a value below zero is marked as such. */
export function bars(rows, { most = 1, shown = percent } = {}) {
  const bar = (value) => {
    const width = `${Math.min(100, (100 * Math.abs(value)) / (most || 1))}%`;
    return h("div.bar", {}, h(value < 0 ? "div.against" : "div", { style: { width } }));
  };
  const cells = ([label, value]) => [h("span", {}, label), bar(value), h("span", {}, shown(value))];
  return h("div.bars", {}, rows.map(cells));
}

/** Runs one piece of work at a time: a new one cancels the last. Its `view` shows what went wrong. */
export class Runner {
  #controller = new AbortController();
  fault = h("p.fault", { role: "alert", hidden: true });
  warnings = h("ul.warnings");
  view = [this.fault, this.warnings];

  async run(work) {
    this.stop();
    const { signal } = (this.#controller = new AbortController());
    this.fault.hidden = true;
    this.warn([]);
    try {
      await work(signal);
    } catch (error) {
      if (signal.aborted) return;
      fill(this.fault, error.message).hidden = false;
      if (error.status === 401) document.dispatchEvent(new Event("key-needed"));
    }
  }

  /** Does `work`, which gives warnings, for each file. One that fails does not stop the others. */
  async each(files, signal, work) {
    const [warnings, faults] = [[], []];
    const named = ({ name }, { message }) =>
      message.includes(name) ? message : `${name}: ${message}`;
    for (const file of files) {
      try {
        warnings.push(
          ...((await work(file)) ?? []).map((each) => ({ message: named(file, each) })),
        );
        this.warn(warnings);
      } catch (error) {
        if (signal.aborted || error.status === 401) throw error;
        faults.push(named(file, error));
      }
    }
    if (faults.length) throw new Error(faults.join(". "));
  }

  stop() {
    this.#controller.abort();
  }

  warn(warnings = []) {
    fill(
      this.warnings,
      warnings.map((warning) => h("li", {}, warning.message)),
    );
  }
}

/** A progress bar, with what is being done and a button that stops it. */
export class Activity {
  #bar = h("progress.grow", { "aria-label": "Progress" });
  #words = h("span.note", { role: "status" });
  #runner;

  constructor(runner) {
    this.#runner = runner;
    const cancel = button("Cancel", () => (runner.stop(), (this.view.hidden = true)));
    this.view = h("div.row.middle", { hidden: true }, this.#words, this.#bar, cancel);
  }

  run(words, work) {
    return this.#runner.run(async (signal) => {
      this.say(words);
      this.view.hidden = false;
      await work(signal).finally(() => (this.view.hidden ||= !signal.aborted));
    });
  }

  say(words, progress) {
    fill(this.#words, words);
    if (progress) this.#bar.value = progress;
    else this.#bar.removeAttribute("value");
  }
}

/** A place to drop files, with a button for the keyboard. Drops anywhere on `area` count too. */
export function dropZone(words, label, onFiles, { area, ...inputProperties } = {}) {
  const input = h("input", { type: "file", hidden: true, ...inputProperties });
  const zone = h(
    "div.drop",
    {},
    words,
    " ",
    button(label, () => input.click(), ".quiet"),
    input,
  );
  input.onchange = () => {
    if (input.files.length) onFiles([...input.files]);
    input.value = "";
  };
  const onDrag = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") onFiles([...event.dataTransfer.files]);
  };
  for (const type of ["dragover", "dragleave", "drop"])
    (area ?? zone).addEventListener(type, onDrag);
  return zone;
}

/** As bytes of no type, so that a translated page cannot open as a page of this server. */
export function downloadLink(name, bytes) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  return h("a.button", { href, download: name }, `Download ${name}`);
}
