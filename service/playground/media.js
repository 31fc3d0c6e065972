// A card for each task of a served model that reads audio, images or video.

import { call, events, form, send } from "./api.js";
import {
  Activity,
  Runner,
  bars,
  button,
  copyButton,
  doing,
  downloadLink,
  dropZone,
  field,
  fill,
  h,
  heading,
  modelSelect,
  percent,
  select,
} from "./dom.js";

const IMAGES = {
  noun: "an image",
  kinds: "a JPEG, PNG or WebP",
  accept: "image/jpeg,image/png,image/webp",
};

// Without its type, a file that is also an SVG or a page can only be shown as a picture.
const source = (file) =>
  URL.createObjectURL(new Blob([file], { type: "application/octet-stream" }));
const labelBars = ({ results }) => bars(results[0].map(({ label, score }) => [label, score]));

function clock(seconds, point) {
  const hours = String(Math.floor(seconds / 3600)).padStart(2, "0");
  return (
    hours + new Date(Math.round(seconds * 1000)).toISOString().slice(13, 23).replace(".", point)
  );
}

/** As the server writes it. SubRip has no escapes, so what could be a tag gets other brackets. */
function subRip(segments) {
  const plain = (text) =>
    text
      .trim()
      .replace(/\s+/g, " ")
      .replace(/[<>{}]/g, (c) => "‹›()"["<>{}".indexOf(c)]);
  const cue = ({ start, end, delta }, index) =>
    `${index + 1}\n${clock(start, ",")} --> ${clock(end, ",")}\n${plain(delta)}\n\n`;
  return segments.map(cue).join("");
}

async function transcribe(file, fields, { result, signal }) {
  const [player, list, segments] = [
    h("audio", { src: source(file), controls: true }),
    h("div.cues"),
    [],
  ];
  result.append(player, list);
  const body = form({ file, ...fields, stream: true });
  let done;
  for await (const event of events("v1/audio/transcriptions", { body, signal })) {
    if (!("delta" in (done = event))) continue;
    segments.push(event);
    const play = () => ((player.currentTime = event.start), player.play());
    list.append(
      button(clock(event.start, ".").slice(0, 8), play, ".quiet"),
      h("span", { dir: "auto" }, event.delta),
    );
  }
  const link = downloadLink(file.name.replace(/(\.[^.]*)?$/, ".srt"), subRip(segments));
  if (segments.length)
    result.append(
      h(
        "div.row.middle",
        {},
        link,
        copyButton("the transcript", () => done.text),
      ),
    );
  return done.warnings;
}

async function classifyImage(file, fields, { result, signal }) {
  const answer = await call("v1/images/classify", { body: form({ file, ...fields }), signal });
  result.append(h("img.photo", { src: source(file), alt: file.name }), labelBars(answer));
  return answer.warnings;
}

async function classifyVideo(file, fields, { result, signal }) {
  const answer = await call("v1/videos/classify", { body: form({ file, ...fields }), signal });
  result.append(h("video.photo", { src: source(file), controls: true }), labelBars(answer));
  return answer.warnings;
}

async function detect(file, fields, { result, signal }) {
  const answer = await call("v1/images/detect", { body: form({ file, ...fields }), signal });
  const photo = h("img", { src: source(file), alt: file.name });
  await photo.decode();
  const [across, down] = [photo.naturalWidth, photo.naturalHeight].map(
    (side) => (pixels) => `${(100 * pixels) / side}%`,
  );
  const boxes = answer.results[0].map(({ label, score, box: { xmin, ymin, xmax, ymax } }) => {
    const style = {
      left: across(xmin),
      top: down(ymin),
      width: across(xmax - xmin),
      height: down(ymax - ymin),
    };
    return h("div.box", { style, title: percent(score) }, h("span", {}, label));
  });
  result.append(
    h("div.boxes", {}, photo, boxes),
    boxes.length ? labelBars(answer) : h("p.note", {}, "No object has that score."),
  );
  return answer.warnings;
}

async function complete(file, fields, { result, signal }) {
  const response = await send("v1/images/complete", {
    body: form({ ...(file && { file }), ...fields }),
    signal,
  });
  const png = await response.blob();
  result.append(
    h("img.pixels", { src: source(png), alt: "The sampled picture" }),
    h("div", {}, downloadLink("picture.png", png)),
  );
}

function targetSelect() {
  const targets = select([["", "as spoken"]]);
  const names = new Intl.DisplayNames("en", { type: "language" });
  const add = ({ data }) =>
    new Set(data.map(({ target }) => target)).forEach((code) =>
      targets.add(new Option(names.of(code), code)),
    );
  call("v1/languages").then(add, () => {}); // Without them it still transcribes.
  return targets;
}

const number = (value, max, step) => h("input", { type: "number", value, min: 0, max, step });

// `controls` gives the request's other fields, each with its label and its control.
const CARDS = {
  transcription: {
    title: "Transcribe speech",
    noun: "a recording",
    kinds: "audio or a video",
    accept: "audio/*,video/*",
    controls: () => ({
      language: ["Spoken language", h("input", { placeholder: "detected" })],
      target: ["Write it", targetSelect()],
    }),
    work: transcribe,
  },
  "image-classification": { title: "Classify an image", ...IMAGES, work: classifyImage },
  detection: {
    title: "Find objects",
    ...IMAGES,
    controls: () => ({ threshold: ["Least score", number(0.9, 1, 0.05)] }),
    work: detect,
  },
  "video-classification": {
    title: "Classify a video",
    noun: "a video",
    kinds: "an MP4 or WebM",
    accept: "video/*,image/gif",
    work: classifyVideo,
  },
  "image-completion": {
    title: "Finish a picture",
    ...IMAGES,
    controls: () => ({ temperature: ["Temperature", number(1, 2, 0.1)] }),
    withoutFile: "Sample a new one",
    work: complete,
  },
};

export const MEDIA_TASKS = Object.keys(CARDS);

export function mediaTab(panel, models) {
  const served = MEDIA_TASKS.filter((task) => doing(models, task).length);
  fill(
    panel,
    h(
      "div.columns",
      {},
      served.map((task) => mediaCard(CARDS[task], doing(models, task))),
    ),
  );
}

function mediaCard({ title, noun, kinds, accept, controls, withoutFile, work }, models) {
  const [runner, model, result] = [
    new Runner(),
    modelSelect(models),
    h("div.stack", { "aria-live": "polite" }),
  ];
  const [activity, inputs] = [new Activity(runner), Object.entries(controls?.() ?? {})];
  let files = [];
  const run = (chosen) =>
    activity.run("Working", async (signal) => {
      for (const each of result.querySelectorAll("[src], [href]"))
        URL.revokeObjectURL(each.src ?? each.href);
      fill(result);
      const fields = Object.fromEntries([
        ["model", model.value],
        ...inputs.map(([name, [, control]]) => [name, control.value]),
      ]);
      const one = (file) => work(file, fields, { result, signal });
      await ((files = chosen).length ? runner.each(files, signal, one) : one(null));
    });
  for (const control of [model, ...inputs.map(([, [, control]]) => control)])
    control.onchange = () => files.length && run(files);
  const card = h("section.card", { "aria-label": title });
  return fill(
    card,
    heading(title, model),
    inputs.length > 0 &&
      h(
        "div.row",
        {},
        inputs.map(([, [label, control]]) => field(label, control)),
      ),
    dropZone(`Drop ${kinds} here, or`, `choose ${noun}`, run, {
      area: card,
      multiple: true,
      accept,
    }),
    withoutFile &&
      h(
        "div",
        {},
        button(withoutFile, () => run([])),
      ),
    activity.view,
    runner.view,
    result,
  );
}
