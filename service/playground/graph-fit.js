// What to fit: the task, the column to predict, each column's type and use, and further options.

import { count, field, fill, h, offer, select } from "./dom.js";
import { routeOptions } from "./options.js";

const SHOWN_COLUMNS = 60;
const TYPES = ["number", "category", "date", "text", "list", "vector"];
const KINDS = [
  ["", "What it looks like"],
  ["class", "A class"],
  ["number", "A number"],
  ["list", "Several classes"],
];
const USES = [
  ["feature", "Learn from it"],
  ["unused", "Leave it out"],
];
const OWN_FIELDS = ["name", "task", "replace", "expires_in", "label", "label_type"];
const LABEL_NAME = /^(labels?|class|target|category|group|community|club|value|genres?|is_.*)$/i;
const NO_LABEL =
  /^(viz[.:_].*|(pos|position|graphics|coord\w*)([._].*)?|[xyz]|lat\w*|lon|lng|longitude|size|colou?r|[rgb]|split|.*_mask|.*name|title|url)$/i;

export function fitForm(onChange) {
  const [task, label, kind] = [select([]), select([]), select(KINDS)];
  const more = routeOptions(
    "More options",
    "/v1/graphs/{graph}/fit",
    (name) => !OWN_FIELDS.includes(name),
    () => render(),
  );
  const [table, heading] = [h("div.scroll", { tabIndex: 0 }), h("summary")];
  const targets = [field("Column of known labels", label), field("Each label is", kind)];
  let [graph, uses] = [null, new Map()];

  const ownName = (name) =>
    name.slice(
      graph.node_types.find((type) => name.startsWith(`${type.name}.`))?.name.length + 1 || 0,
    );

  /** An NPZ's `y` is a label, but beside a number `x` it is a coordinate. */
  function rank({ name, type, missing }) {
    const hasX = graph.columns.some((each) => ownName(each.name) === "x" && each.type === "number");
    const isY = ownName(name) === "y" && !hasX;
    const isType = name === "type" && graph.node_types.length > 0;
    if (["name", "text", "date"].includes(type) || isType || (NO_LABEL.test(ownName(name)) && !isY))
      return 0;
    if (name === graph.graph_column) return 0;
    const isNamed = isY || LABEL_NAME.test(ownName(name));
    return 4 * isNamed + 2 * (missing > 0) + 2 * (type === "category") + (type === "number") / 2;
  }

  function show(shown, saved = {}) {
    [graph, uses] = [shown, new Map()];
    const columns = graph.columns.filter(({ type }) => !["vector", "empty"].includes(type));
    const likeliest = columns.reduce(
      (best, each) => (rank(each) >= rank(best) ? each : best),
      columns[0],
    );
    const hasLabel = likeliest && rank(likeliest) > 0;
    const filled = ({ missing }) =>
      graph.node_types.length
        ? `${count(missing)} empty`
        : `${count(graph.node_count - missing)} filled`;
    const labelling = graph.graph_column
      ? ["graph", "Label the graphs"]
      : ["node", "Label the nodes"];
    offer(task, [...(columns.length ? [labelling] : []), ["link", "Recommend links"]]);
    offer(label, [
      ["", "Choose one"],
      ...columns.map((each) => [each.name, `${each.name} (${filled(each)})`]),
    ]);
    task.value = saved.task ?? (hasLabel ? labelling[0] : "link");
    label.value = saved.label ?? (hasLabel ? likeliest.name : "");
    kind.value = saved.label_type ?? "";
    more.set(saved);
    render();
  }

  function values() {
    if (task.value === "link") return { task: "link", ...more.values() };
    return { task: task.value, label: label.value, label_type: kind.value, ...more.values() };
  }

  function givenTypes() {
    try {
      return { ...JSON.parse(more.values().column_types) };
    } catch {
      return {};
    }
  }

  const isLabel = ({ name }) => task.value !== "link" && name === label.value;
  function isUsed({ name, type }) {
    const [given, { features }] = [givenTypes()[name], more.values()];
    if (given === "ignore") return false;
    if (features)
      return features.includes(JSON.stringify(name)) || features.split(/\s*,\s*/).includes(name);
    const fitted = uses.get(name);
    return fitted && fitted.use !== "label"
      ? fitted.use === "feature"
      : !["name", "empty"].includes(given ?? type);
  }

  /** The table only writes `column_types` and `features`, so that what it sets stays visible. */
  function change(column, type, wantsUse) {
    const { [column.name]: _, ...types } = givenTypes();
    if (type) types[column.name] = type;
    const given = {
      ...more.values(),
      column_types: Object.keys(types).length ? JSON.stringify(types) : "",
    };
    more.set(given);
    if (given.features || (wantsUse && !isUsed(column))) {
      const used = allColumns().filter((each) =>
        each === column ? wantsUse : isUsed(each) && !isLabel(each),
      );
      more.set({ ...given, features: JSON.stringify(used.map(({ name }) => name)) });
    }
    render();
  }

  const allColumns = () => [...graph.columns, ...graph.edge_columns];

  function row(column) {
    const given = givenTypes()[column.name];
    const own = given && given !== "ignore" ? given : column.type;
    const type = select([...new Set([column.type, ...TYPES])], {
      ariaLabel: `Type of ${column.name}`,
    });
    const use = select(USES, { ariaLabel: `Use of ${column.name}` });
    [type.value, use.value] = [own, isUsed(column) ? "feature" : "unused"];
    const chosen = () => (type.value === column.type ? null : type.value);
    type.onchange = () => (uses.delete(column.name), change(column, chosen(), !isLabel(column)));
    use.onchange = () =>
      use.value === "feature" ? change(column, chosen(), true) : change(column, "ignore", false);
    const cells = [
      column.name,
      type,
      isLabel(column) ? "The label" : use,
      uses.get(column.name)?.reason,
    ];
    return h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    );
  }

  /** Of a wide table, the columns that are left out are the ones to see. */
  function render() {
    for (const target of targets) target.hidden = task.value === "link";
    const [columns, focused] = [allColumns(), document.activeElement?.ariaLabel];
    const used = new Set(columns.filter((each) => isUsed(each) && !isLabel(each)));
    const isWide = columns.length > SHOWN_COLUMNS;
    const shown = isWide
      ? columns.toSorted((one, other) => used.has(one) - used.has(other))
      : columns;
    const titles = ["Column", "Type", "Use", "In the last fit"].map((title) => h("th", {}, title));
    fill(heading, `Columns: ${count(used.size)} of ${count(columns.length)} used`);
    fill(
      table,
      h(
        "table.list",
        {},
        h("thead", {}, h("tr", {}, titles)),
        h("tbody", {}, shown.slice(0, SHOWN_COLUMNS).map(row)),
      ),
      isWide &&
        h(
          "p.note",
          {},
          `Set the other ${count(columns.length - SHOWN_COLUMNS)} with column_types and features.`,
        ),
    );
    [...table.querySelectorAll("select")].find(({ ariaLabel }) => ariaLabel === focused)?.focus();
    onChange(task.value);
  }

  task.onchange = label.onchange = render;
  return {
    ready: more.ready,
    show,
    values,
    showUses(columns) {
      uses = new Map(columns.map((each) => [each.name, each]));
      render();
    },
    main: [field("Task", task), targets],
    details: [h("details", {}, heading, table), more.view],
  };
}
