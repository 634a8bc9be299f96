// What each key has used of the selected calendar quota. Listing ranks every
// key, so it is asked for when the operator acts, and not at each poll.

import { post } from "./api.js";
import { byId, el, render } from "./dom.js";
import { count, percent, plural, sentence, shortKey, visible } from "./format.js";
import { empty, more, notice, table } from "./parts.js";

const pageSize = 10;
const typingPause = 300;
const [searchField, periodField] = [byId("usage-search"), byId("usage-period")];

let policy, list, failure, typing;
// Only the latest request may draw.
let loads = 0;

export function showUsage(selected) {
  const name = selected?.usage ? selected.name : undefined;
  byId("usage-card").hidden = !name;
  if (name === policy) return;
  [policy, list, failure, searchField.value] = [name, undefined, undefined, ""];
  render(periodField, el("option", { value: "" }, "All periods"));
  draw();
  load();
}

// With `after` it adds the next page to the list.
async function load(after) {
  const [mine, search] = [++loads, searchField.value.trim()];
  if (!policy) return;
  const request = { policy, search, period: periodField.value, limit: after ? 5 * pageSize : pageSize, after };
  // The search may be a secret key, and Caddy logs the URL of every admin request.
  const outcome = await post("usage", request).catch((error) => ({ error }));
  if (mine !== loads) return;
  if (outcome.error?.status === 400 && after) return load(); // the server has let go of that list
  failure = outcome.error;
  if (!failure) list = after ? { ...list, next: outcome.next, usage: [...list.usage, ...outcome.usage] } : { ...outcome, search };
  draw();
}

function limitCell(row) {
  if (row.limit === null) return row.rate || "–";
  return [count(row.limit), row.granted > 0 && el("small", {}, `${count(row.granted)} granted`)];
}

function draw() {
  if (list) render(periodField, ["", ...list.periods].map((period) => el("option", { value: period, "data-key": period }, period || "All periods")));
  render(byId("usage-total"), list && plural(list.total, "row") + (list.search ? " found" : ""));
  render(byId("usage"),
    failure && notice("bad", sentence(failure.message)),
    (list?.problems ?? []).map((problem) => notice("bad", sentence(problem))),
    !list?.usage.length ? !failure && empty(!list ? "Loading…" : list.search ? "No key matches." : "Nothing has been used.") : table([
      ["Key", "wrap", (row) => [row.label && el("b", {}, visible(row.label)), el("small", { class: "mono", title: row.key }, shortKey(row.key))]],
      ["Period", "nowrap", (row) => row.period],
      list.usage.some((row) => row.plan) && ["Plan", "wrap", (row) => visible(row.plan) || "–"],
      ["Used", "number", (row) => [count(row.used), row.limit > 0 && el("small", {}, percent(row.used, row.limit))]],
      ["Limit", "number", limitCell],
    ], list.usage, (row) => `${row.period} ${row.key}`),
    list?.next && more(list.total - list.usage.length, () => load(list.next)));
}

searchField.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(load, typingPause);
};
periodField.onchange = () => load();
byId("usage-refresh").onclick = () => load();
addEventListener("guard-changed", () => load());
