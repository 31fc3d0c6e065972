// Draws a graph on a canvas. A worker lays it out, so the page never waits for that.

import { h } from "./dom.js";

const MARGIN = 16;
const REACH = 12;
const REST_MS = 120;
const MOST_NAMED = 40;
const NAME_CHARACTERS = 28;
const FOCUS_MARGIN = 70;
const FOCUS_ZOOM = 6;
const PAN_KEYS = {
  ArrowLeft: [40, 0],
  ArrowRight: [-40, 0],
  ArrowUp: [0, 40],
  ArrowDown: [0, -40],
};
const ZOOM_KEYS = { "+": 1.3, "=": 1.3, "-": 1 / 1.3 };
const NODE_KEYS = { n: 1, p: -1 };

export class Drawing {
  canvas = h("canvas", {
    tabIndex: 0,
    role: "application",
    "aria-label": "The graph",
  });
  #nodes = [];
  #edges = [];
  #places = new Map();
  #layout = new Float32Array();
  #screen = new Float32Array();
  #view = { zoom: 1, x: 0, y: 0 };
  #selected = -1;
  #isFollowing = false;
  #isDue = false;
  #picture = h("canvas");
  #pictured;
  #resting;
  #worker;
  #onPick;

  constructor(onPick) {
    this.#onPick = onPick;
    new ResizeObserver(() => this.#redraw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#redraw());
    this.#listen();
  }

  /** `nodes` are {id, name}, and `edges` pairs of ids. */
  show(nodes, edges) {
    this.#nodes = nodes;
    this.#places = new Map(nodes.map(({ id }, place) => [id, place]));
    this.#edges = Int32Array.from(edges.flat(), (id) => this.#places.get(id));
    [this.#layout, this.#view, this.#selected] = [new Float32Array(), { zoom: 1, x: 0, y: 0 }, -1];
    this.canvas.dataset.settled = this.#isFollowing = false;
    this.#worker?.terminate();
    this.#worker = new Worker(new URL("layout.js", import.meta.url));
    this.#worker.onmessage = ({ data }) => {
      this.#layout = data.positions;
      this.canvas.dataset.settled = data.isLast;
      this.#redraw();
    };
    const animate = !matchMedia("(prefers-reduced-motion: reduce)").matches;
    this.#worker.postMessage({ count: nodes.length, edges: this.#edges, animate });
  }

  /** `lookOf` gives {colour, known} for an id. */
  colour(lookOf) {
    for (const node of this.#nodes) Object.assign(node, lookOf(node.id));
    this.#redraw();
  }

  /** With `follows`, the view holds the node and its neighbours until the user moves it. */
  select(id, follows = false) {
    [this.#selected, this.#isFollowing] = [this.#places.get(id) ?? -1, follows];
    this.#redraw();
  }

  neighbours(id) {
    return this.#around(this.#places.get(id)).map((place) => this.#nodes[place].id);
  }

  #around(place) {
    const others = new Set(this.#edges.filter((_, end) => this.#edges[end ^ 1] === place));
    return [...others].filter((other) => other !== place);
  }

  #listen() {
    const { canvas } = this;
    const pointers = new Map();
    let travel = 0;
    const spread = () => {
      const [one, other] = pointers.values();
      return Math.hypot(one[0] - other[0], one[1] - other[1]);
    };
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
      travel = pointers.size > 1 ? Infinity : 0;
    };
    canvas.onpointermove = ({ pointerId, offsetX: x, offsetY: y }) => {
      if (!pointers.has(pointerId)) {
        canvas.title = this.#nodes[this.#nearest(x, y)]?.name ?? "";
        canvas.style.cursor = canvas.title && "pointer";
        return;
      }
      const [[lastX, lastY], before] = [pointers.get(pointerId), pointers.size > 1 && spread()];
      pointers.set(pointerId, [x, y]);
      travel += Math.hypot(x - lastX, y - lastY);
      if (before) this.#zoom(spread() / before, x, y);
      else this.#pan(x - lastX, y - lastY);
    };
    canvas.onpointerup = canvas.onpointercancel = ({ type, pointerId, offsetX, offsetY }) => {
      pointers.delete(pointerId);
      if (type === "pointerup" && travel < 5) this.#pick(this.#nearest(offsetX, offsetY));
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.#zoom(Math.exp(-event.deltaY / 400), event.offsetX, event.offsetY);
    };
    canvas.onkeydown = (event) => {
      const [key, total] = [event.key, this.#nodes.length];
      const step = NODE_KEYS[key.toLowerCase()];
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (PAN_KEYS[key]) this.#pan(...PAN_KEYS[key]);
      else if (ZOOM_KEYS[key])
        this.#zoom(ZOOM_KEYS[key], canvas.clientWidth / 2, canvas.clientHeight / 2);
      else if (step) this.#pick((this.#selected + step + total) % total);
      else return;
      event.preventDefault();
    };
  }

  #pick(place) {
    if (!this.#nodes[place]) return;
    this.select(this.#nodes[place].id);
    this.#onPick(this.#nodes[place].id);
  }

  #nearest(x, y) {
    let [best, least] = [-1, REACH];
    for (let place = 0; 2 * place < this.#screen.length; place++) {
      const distance = Math.hypot(this.#screen[2 * place] - x, this.#screen[2 * place + 1] - y);
      if (distance < least) [best, least] = [place, distance];
    }
    return best;
  }

  /** While the view moves, the last picture moves with it. It is painted anew at rest. */
  #pan(x, y) {
    this.#isFollowing = false;
    this.#view.x += x;
    this.#view.y += y;
    this.#show();
    clearTimeout(this.#resting);
    this.#resting = setTimeout(() => this.#redraw(), REST_MS);
  }

  #show() {
    if (!this.#pictured) return;
    const [{ width, height }, pen] = [this.#picture, this.canvas.getContext("2d")];
    const scale = this.#view.zoom / this.#pictured.zoom;
    const [x, y] = ["x", "y"].map((axis) => this.#view[axis] - scale * this.#pictured[axis]);
    pen.clearRect(0, 0, width, height);
    pen.drawImage(
      this.#picture,
      x * devicePixelRatio,
      y * devicePixelRatio,
      width * scale,
      height * scale,
    );
  }

  /** The point at x, y stays where it is. */
  #zoom(factor, x, y) {
    const view = this.#view;
    factor = Math.min(Math.max(view.zoom * factor, 0.5), 40) / view.zoom;
    view.zoom *= factor;
    this.#pan((x - view.x) * (1 - factor), (y - view.y) * (1 - factor));
  }

  #redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      if (this.canvas.clientWidth && this.#layout.length) this.#paint();
    });
  }

  /** At a zoom of 1, the whole layout fills the canvas. */
  #project(sizes) {
    const [layout, { zoom, x, y }] = [this.#layout, this.#view];
    const spans = [0, 1].map((axis) => {
      const values = layout.filter((_, index) => index % 2 === axis);
      return [Math.min(...values), Math.max(...values)];
    });
    const scales = spans.map(([low, high], axis) => (sizes[axis] - 2 * MARGIN) / (high - low || 1));
    const middles = spans.map(([low, high]) => (low + high) / 2);
    const least = Math.min(...scales);
    this.#screen = layout.map((value, index) => {
      const axis = index % 2;
      const fitted =
        (value - middles[axis]) * Math.min(scales[axis], 1.5 * least) + sizes[axis] / 2;
      return fitted * zoom + (axis ? y : x);
    });
  }

  /** Zooms and moves the view so that these nodes fill it. */
  #frame(places, sizes) {
    this.#view = { zoom: 1, x: 0, y: 0 };
    this.#project(sizes);
    const spans = [0, 1].map((axis) => {
      const values = places.map((place) => this.#screen[2 * place + axis]);
      return [Math.min(...values), Math.max(...values)];
    });
    const fits = spans.map(([low, high], axis) => (sizes[axis] - 2 * FOCUS_MARGIN) / (high - low));
    const zoom = Math.min(...fits, FOCUS_ZOOM);
    const [x, y] = spans.map(([low, high], axis) => (sizes[axis] - zoom * (low + high)) / 2);
    this.#view = { zoom, x, y };
  }

  /** Writes the names of these nodes, in order, where none is written yet. */
  #name(pen, places, radius) {
    const taken = [];
    for (const place of places) {
      const { name } = this.#nodes[place];
      const text = name.length > NAME_CHARACTERS ? `${name.slice(0, NAME_CHARACTERS - 1)}…` : name;
      const half = pen.measureText(text).width / 2 + 2;
      const [x, y] = [this.#screen[2 * place], this.#screen[2 * place + 1] + radius + 14];
      if (taken.some((box) => Math.abs(box.x - x) < box.half + half && Math.abs(box.y - y) < 13))
        continue;
      taken.push({ x, y, half });
      pen.strokeText(text, x, y);
      pen.fillText(text, x, y);
    }
  }

  #paint() {
    const { canvas } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    for (const each of [canvas, this.#picture]) {
      [each.width, each.height] = [width * devicePixelRatio, height * devicePixelRatio];
    }
    const chosen = this.#selected < 0 ? [] : [this.#selected, ...this.#around(this.#selected)];
    if (this.#isFollowing && chosen.length) this.#frame(chosen, [width, height]);
    this.#project([width, height]);
    const [pen, screen, edges, selected] = [
      this.#picture.getContext("2d"),
      this.#screen,
      this.#edges,
      this.#selected,
    ];
    const theme = (name) => getComputedStyle(canvas).getPropertyValue(name);
    const room = Math.sqrt((width * height * this.#view.zoom) / this.#nodes.length);
    const radius = Math.min(Math.max(room / 6.5, 2), 8);
    const at = (place) => [screen[2 * place], screen[2 * place + 1]];
    pen.scale(devicePixelRatio, devicePixelRatio);

    // Lines are drawn one by one: a single path of thousands is many times slower to fill.
    const lines = (colour, alpha, thickness, isWanted) => {
      [pen.strokeStyle, pen.globalAlpha, pen.lineWidth] = [colour, alpha, thickness];
      for (let end = 0; end < edges.length; end += 2) {
        if (!isWanted(edges[end], edges[end + 1])) continue;
        pen.beginPath();
        pen.moveTo(...at(edges[end]));
        pen.lineTo(...at(edges[end + 1]));
        pen.stroke();
      }
      pen.globalAlpha = 1;
    };
    const circle = (place, size, inside, outside) => {
      [pen.fillStyle, pen.strokeStyle] = [inside, outside];
      pen.beginPath();
      pen.arc(...at(place), size, 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    };
    lines(theme("--soft"), 0.28, 0.5, () => true);
    lines(theme("--ink"), 0.9, 1.3, (one, other) => one === selected || other === selected);
    pen.lineWidth = Math.max(radius / 2.6, 1);
    const hollow = theme("--card");
    this.#nodes.forEach(({ colour = theme("--soft"), known = true }, place) =>
      circle(place, radius, known ? colour : hollow, colour),
    );
    pen.lineWidth = 2;
    if (selected >= 0) circle(selected, radius + 4, "transparent", theme("--ink"));
    const isInView = (place) =>
      at(place).every((value, axis) => 0 < value && value < [width, height][axis]);
    const inView = [...this.#nodes.keys()].filter(isInView);
    // Nodes come nearest first, so in a crowd those that are named are the central ones.
    const named = new Set([
      ...chosen.filter(isInView),
      ...(inView.length > 4 * MOST_NAMED && chosen.length ? [] : inView),
    ]);
    Object.assign(pen, {
      font: "12px system-ui",
      textAlign: "center",
      lineJoin: "round",
      lineWidth: 3,
    });
    [pen.fillStyle, pen.strokeStyle] = [theme("--ink"), theme("--sunk")];
    this.#name(
      pen,
      [...named].slice(0, inView.length > 4 * MOST_NAMED ? MOST_NAMED : Infinity),
      radius,
    );
    canvas.ariaDescription = `${inView.length} nodes in view; of the chosen one and its neighbours, ${chosen.filter(isInView).length}`;
    this.#pictured = { ...this.#view };
    this.#show();
  }
}
