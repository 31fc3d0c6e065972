// The pieces that all tabs are built of. A string is only ever added as text, never as markup.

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
