// The list of a graph's files. Each one's role is read from its header, and can be changed.

import { button, fill, h, select } from "./dom.js";

const HEAD_BYTES = 16384;
const ROLES = [
  ["nodes", "Table of nodes"],
  ["edges", "Table of edges"],
  ["file", "Whole graph"],
];
const WHOLE_GRAPH = /^(PK|\s*(<|[{[]\s*["{[]|%%MatrixMarket|\*(vertices|network)))|^\s*graph\s*\[/i;
const GML = /^\s*graph\s*\[/im;
const STARTS = /^(source|src|from|start|origin|sender|citing|payer|buyer|follower|head|parent)$/;
const ENDS =
  /^(target|tgt|dst|dest\w*|to|end|receiver|recipient|cited|payee|seller|followe[de]+|tail|child)$/;
const IDS = /^(id|uuid|key|node|vertex|user|item|movie|product|customer|author|account)$|..id$/;
const TIMES = /^(date|time|year|valid)$/;

/** A whole graph takes the place of all before it. A table joins those that are there. */
export async function withFiles(listed, files) {
  const added = await Promise.all(files.map(async (file) => ({ file, role: await roleOf(file) })));
  const isKept = ({ file, role }) =>
    role !== "file" && !files.some(({ name }) => name === file.name);
  const isAlone = added.length === 1 && added[0].role === "file";
  return isAlone ? added : [...listed.filter(isKept), ...added];
}

/** The fields of an upload, or null while there are only tables of nodes. */
export function uploadOf(listed) {
  const having = (...roles) =>
    listed.filter(({ role }) => roles.includes(role)).map(({ file }) => file);
  if (!having("edges", "file").length) return null;
  if (listed.length === 1) return { file: listed[0].file };
  return { nodes: having("nodes"), edges: having("edges", "file") };
}

export function fileList(listed, onChange) {
  const row = (entry) => {
    const { name } = entry.file;
    const role = select(ROLES, { ariaLabel: `Role of ${name}` });
    role.value = entry.role;
    role.onchange = () =>
      onChange(listed.map((each) => (each === entry ? { ...each, role: role.value } : each)));
    const remove = button(
      "Remove",
      () => onChange(listed.filter((each) => each !== entry)),
      ".quiet",
    );
    remove.ariaLabel = `Remove ${name}`;
    return h("div.row.middle", {}, role, h("span", {}, name), remove);
  };
  const swapped = () => listed.map((each, at) => ({ ...each, role: listed[1 - at].role }));
  const canSwap = listed.length === 2 && listed[0].role !== listed[1].role;
  return fill(
    h("div.row.middle"),
    listed.map(row),
    canSwap && button("Swap", () => onChange(swapped())),
  );
}

async function roleOf(file) {
  const head = await headOf(file);
  if (WHOLE_GRAPH.test(head) || GML.test(head)) return "file";
  if (head.startsWith("PAR1")) return parquetRole(await file.slice(-HEAD_BYTES).text());
  const lines = head
    .split(/\r\n?|\n/)
    .filter((line) => /^[^#%]/.test(line) && /[^\s,;]/.test(line));
  const marks = (line, mark) => line.split(mark).length;
  const sample = lines[1] ?? lines[0] ?? "";
  const separator = ["\t", ";", ",", "|"].find((mark) => marks(sample, mark) > 1) ?? /\s+/;
  const rows = lines.map((line) => line.trim().split(separator));
  const [header = [], ...body] =
    rows[0]?.length === 1 && rows[1]?.length > 1 ? rows.slice(1) : rows;
  return tableRole(
    header,
    body.slice(0, -1).map(([first]) => first),
  );
}

/** Edges name two ends. A table that names none has no header, and is nodes if it is wide. */
function tableRole(header, firstColumn) {
  const names = header.map(wordsOf).filter((words) => !words.some((word) => TIMES.test(word)));
  const has = (pattern) => names.some((words) => words.some((word) => pattern.test(word)));
  if (has(/^smiles$/)) return "file";
  const numbered = (digit) =>
    header.some((name) => RegExp(`^\\W*(node|id|protein)_?${digit}\\W*$`, "i").test(name));
  if ((has(STARTS) && has(ENDS)) || (numbered(1) && numbered(2))) return "edges";
  const ids = names.filter((words) => IDS.test(words.at(-1) ?? ""));
  const repeats = new Set(firstColumn).size < firstColumn.length;
  if (ids.length > 1 && (repeats || ids[0].join() !== "id")) return "edges";
  if (ids.length || has(/^(name|label|class)$/)) return "nodes";
  return header.length > 1 && (repeats || header.length <= 3) ? "edges" : "nodes";
}

/** Parquet has its columns' names at its end, among other bytes. */
function parquetRole(footer) {
  const names = new Set(footer.match(/[A-Za-z_]{2,}/g));
  return tableRole(
    [...names].filter((name) => !/^(parquet|pandas|ARROW)/.test(name)),
    [],
  );
}

const wordsOf = (name) =>
  name
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .toLowerCase()
    .match(/\p{L}+/gu) ?? [];

async function headOf(file) {
  let bytes = new Uint8Array(await file.slice(0, HEAD_BYTES).arrayBuffer());
  if (bytes[0] === 0x1f && bytes[1] === 0x8b) {
    const reader = file.stream().pipeThrough(new DecompressionStream("gzip")).getReader();
    bytes = (await reader.read().catch(() => ({}))).value ?? bytes;
    reader.cancel().catch(() => {});
  }
  return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16" : "utf-8").decode(bytes);
}
