// Asks the server what its models do, and shows a tab for each of those things.

import { call, storeKey, storedKey } from "./api.js";
import { doing, fill, h } from "./dom.js";
import { ENCODER_TASKS, encodersTab } from "./encoders.js";
import { generateTab, writers } from "./generate.js";
import { graphsTab } from "./graphs.js";
import { liveTab } from "./live.js";
import { MEDIA_TASKS, mediaTab } from "./media.js";
import { translateTab } from "./translate.js";

const TABS = [
  ["Translate", translateTab, (models) => doing(models, "translation").length],
  ["Generate", generateTab, (models) => writers(models).length],
  ["Graphs", graphsTab, () => true],
  ["Encoders", encodersTab, (models) => ENCODER_TASKS.some((task) => doing(models, task).length)],
  ["Media", mediaTab, (models) => MEDIA_TASKS.some((task) => doing(models, task).length)],
  ["Live", liveTab, () => true],
];
const STEPS = { ArrowRight: 1, ArrowLeft: -1 };
const byId = (id) => document.getElementById(id);

function showTabs(models) {
  const tabs = TABS.filter(([, , isServed]) => isServed(models)).map(([title, build]) => {
    const name = title.toLowerCase();
    const panel = h("section", { id: `${name}-panel`, role: "tabpanel", "aria-label": title });
    const tab = h("button", { role: "tab", "aria-controls": panel.id }, title);
    tab.onclick = () => (location.hash = name);
    return { name, tab, panel, build };
  });
  const current = () => tabs.find(({ name }) => location.hash === `#${name}`) ?? tabs[0];

  window.onhashchange = () => {
    for (const each of tabs) {
      const isShown = each === current();
      each.tab.setAttribute("aria-selected", isShown);
      each.tab.tabIndex = isShown ? 0 : -1;
      each.panel.hidden = !isShown;
      if (isShown && !each.panel.childElementCount) each.build(each.panel, models);
    }
  };
  byId("tabs").onkeydown = ({ key, target }) => {
    const place = tabs.findIndex(({ tab }) => tab === target);
    const next = { Home: 0, End: -1 }[key] ?? (place + STEPS[key]) % tabs.length;
    if (Number.isNaN(next)) return;
    tabs.at(next).tab.focus();
    tabs.at(next).tab.click();
  };
  fill(
    byId("tabs"),
    tabs.map(({ tab }) => tab),
  );
  fill(
    byId("panels"),
    tabs.map(({ panel }) => panel),
  );
  window.onhashchange();
}

function askForKey() {
  byId("key-form").hidden = false;
  byId("key").value = storedKey();
  byId("key").focus();
}

async function start() {
  try {
    const { data } = await call("v1/models");
    byId("fault").hidden = byId("key-form").hidden = true;
    if (!byId("tabs").childElementCount) showTabs(data);
  } catch (error) {
    fill(byId("fault"), error.message).hidden = false;
    if (error.status === 401) askForKey();
  }
}

byId("show-key").onclick = askForKey;
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  storeKey(byId("key").value.trim());
  start();
};
document.addEventListener("key-needed", askForKey);
// A file that is dropped beside its place would replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(
    type,
    (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
  );
}
start();
