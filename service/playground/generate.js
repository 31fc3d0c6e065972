// A streaming chat. A decoder without a chat template continues the text instead.

import { events } from "./api.js";
import { selfAttention } from "./attention.js";
import { Runner, button, copyButton, field, fill, h, modelSelect } from "./dom.js";

const STARTERS = [
  "Explain in three sentences why the sky is blue.",
  "Write a short poem about the sea.",
  "List five tips for a job interview.",
];

/** Another model, such as a summariser, is left to its own settings. */
const CHAT_SAMPLING = { temperature: 0.4, top_p: 0.9 };

const chats = (model) => model.tasks.includes("chat");

/** Those that chat come first. A translation model would not continue a text. */
export const writers = (models) =>
  models
    .filter(({ tasks }) => tasks.includes("completion") && !tasks.includes("translation"))
    .sort((one, other) => chats(other) - chats(one));

export function generateTab(panel, models) {
  const runner = new Runner();
  const settings = settingsCard(writers(models));
  const log = h("div.chat.stack", { role: "log", tabIndex: 0, "aria-label": "Conversation" });
  const input = h("textarea", { rows: 2, "aria-label": "Message", dir: "auto" });
  input.placeholder = "Write a message. Enter sends it.";
  const send = h("button.primary", {}, "Send");
  const stop = button("Stop", () => (runner.stop(), input.focus()));
  const speed = h("span.note.grow");
  const attention = selfAttention();
  let messages = [];

  function clear() {
    runner.stop();
    messages = [];
    const starter = (text) => button(text, () => ((input.value = text), submit()));
    fill(
      log,
      h("div.stack.starters", {}, h("p.note", {}, "Try one of these"), STARTERS.map(starter)),
    );
    fill(speed);
    attention.hide();
  }

  function setWriting(isWriting) {
    [send.disabled, stop.disabled] = [isWriting, !isWriting];
  }

  async function write(history, reply, signal) {
    const { model, system, options } = settings.read();
    const body = {
      model: model.id,
      stream: true,
      stream_options: { include_usage: true },
      ...options,
    };
    if (chats(model))
      body.messages = [...(system ? [{ role: "system", content: system }] : []), ...history];
    else body.prompt = history.at(-1).content;
    const [meter, thought] = [new Meter(), h("p.note")];
    const reasoning = h("details.turn", {}, h("summary", {}, "Reasoning"), thought);
    attention.hide();
    const route = chats(model) ? "v1/chat/completions" : "v1/completions";
    for await (const { choices, usage } of events(route, { body, signal })) {
      const [choice] = choices;
      const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
      const piece = choice?.delta?.content ?? choice?.text;
      const reason = choice?.delta?.reasoning_content;
      if (piece) reply.append(piece);
      if (reason && !reasoning.isConnected) reply.before(reasoning);
      if (reason) thought.append(reason);
      if (isAtEnd) log.scrollTop = log.scrollHeight;
      if (choice?.warnings) runner.warn(choice.warnings);
      fill(speed, meter.update(piece || reason, usage, choice?.finish_reason));
    }
    attention.show(model, `${history.at(-1).content}\n${reply.textContent}`);
  }

  function submit(event) {
    event?.preventDefault();
    if (send.disabled || !input.value.trim()) return;
    const [asked, mine] = [{ role: "user", content: input.value }, messages];
    const [question, reply] = [h("div.turn.user", {}, asked.content), h("div.turn.assistant")];
    if (!mine.length) fill(log);
    log.append(question, reply);
    log.scrollTop = log.scrollHeight;
    input.value = "";
    input.focus();
    setWriting(true);
    runner.run((signal) =>
      write([...mine, asked], reply, signal).finally(() => {
        setWriting(false);
        if (reply.textContent) {
          reply.after(
            h(
              "div",
              {},
              copyButton("the reply", () => reply.textContent),
            ),
          );
          return mine.push(asked, { role: "assistant", content: reply.textContent });
        }
        // Nothing came, so the message goes back to be changed and sent again.
        [question, reply].forEach((turn) => turn.remove());
        input.value ||= asked.content;
      }),
    );
  }

  input.onkeydown = (event) =>
    event.key === "Enter" && !event.shiftKey && !event.isComposing ? submit(event) : undefined;
  const conversation = h(
    "form.card",
    { onsubmit: submit },
    log,
    runner.view,
    input,
    h("div.row.middle", {}, send, stop, button("New chat", clear, ".quiet"), speed),
    attention.view,
  );
  clear();
  setWriting(false);
  fill(panel, h("div.with-side", {}, conversation, settings.view));
}

/** A chunk is about a token. The server's own count comes with the last. */
class Meter {
  #sent = performance.now();
  #first;
  #tokens = 0;
  #wasCut = false;

  update(piece, usage, finishReason) {
    const now = performance.now();
    if (piece) this.#first ??= now;
    if (!this.#first) return "";
    this.#tokens = usage?.completion_tokens ?? this.#tokens + Boolean(piece);
    this.#wasCut ||= finishReason === "length";
    const rate = (1000 * (this.#tokens - 1)) / (now - this.#first);
    const parts = [
      this.#tokens > 2 && now > this.#first && `${rate.toFixed(0)} tokens/s`,
      `${this.#tokens} tokens${this.#wasCut ? ", cut at the limit" : ""}`,
      `first after ${Math.round(this.#first - this.#sent)} ms`,
    ];
    return parts.filter(Boolean).join(" · ");
  }
}

function settingsCard(models) {
  const model = modelSelect(models);
  const placeholder = "The model's own";
  const system = h("textarea", { rows: 3, placeholder, dir: "auto" });
  const number = (value, step, more) => h("input", { type: "number", step, value, ...more });
  const numbers = {
    temperature: ["Temperature", number("", 0.1, { min: 0, max: 2, placeholder })],
    top_p: ["Top-p", number("", 0.05, { min: 0, max: 1, placeholder })],
    max_tokens: ["Most tokens (max_tokens)", number(256, 1, { min: 1 })],
    seed: ["Seed", number("", 1, { placeholder: "Random" })],
  };
  const read = () => ({
    model: models.find(({ id }) => id === model.value),
    system: system.value.trim(),
    options: Object.fromEntries(
      Object.entries(numbers).map(([name, [, { value }]]) => [name, value ? Number(value) : null]),
    ),
  });
  let didChat;
  model.onchange = () => {
    const doesChat = chats(read().model);
    system.disabled = !doesChat;
    if (doesChat === didChat) return;
    didChat = doesChat;
    for (const [name, value] of Object.entries(CHAT_SAMPLING))
      numbers[name][1].value = doesChat ? value : "";
  };
  model.onchange();
  const fields = Object.values(numbers).map((each) => field(...each));
  return {
    read,
    view: h("div.card", {}, field("Model", model), field("System prompt", system), fields),
  };
}
