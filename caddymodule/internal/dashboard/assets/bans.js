// The bans that limiters have made, newest first, each with a button to lift it.
// It asks for its own data, and only when the list can have changed.

import { confirmLifting } from "./actions.js";
import { get } from "./api.js";
import { byId, el, render } from "./dom.js";
import { between, plural, secondsBetween, sentence } from "./format.js";
import { action, badge, clientCell, empty, more, notice, policyLink, sent, table } from "./parts.js";

const pageSize = 10;
// Listing looks at every ban, so a large table is asked seldom.
const restFactor = 10;
const longestRest = 30000;

let status, policy, list, failure;
let limit = pageSize;
// What the list was loaded for, and when it may and must be loaded again.
let loadedFor, notBefore = 0, notAfter = 0;
// Only the latest request may draw.
let loads = 0;

export function showBans(latestStatus, name, selected) {
  if (name !== policy) [list, limit, notBefore, notAfter] = [undefined, pageSize, 0, 0];
  [status, policy] = [latestStatus, name];
  byId("bans-card").hidden = !status.bans || Boolean(name && !selected?.bans);
  if (byId("bans-card").hidden) return;
  const running = name ? selected.bans ?? 0 : status.bans.count + status.bans.log_only;
  const state = JSON.stringify([running, status.bans.count, status.bans.records, status.overrides.count]);
  const now = performance.now();
  if (running === 0 && status.overrides.count === 0) [list, failure, loadedFor, loads] = [{ bans: [], total: 0 }, undefined, state, loads + 1];
  else if (now >= notBefore && (state !== loadedFor || now >= notAfter)) load(state);
  draw();
}

async function load(state) {
  const [mine, started] = [++loads, performance.now()];
  [loadedFor, notBefore] = [state, Infinity];
  const outcome = await get("bans", { policy, limit }).catch((error) => ({ error }));
  const now = performance.now();
  [notBefore, notAfter] = [now + Math.min(restFactor * (now - started), longestRest), now + longestRest];
  if (mine !== loads) return;
  failure = outcome.error;
  if (failure) loadedFor = undefined;
  else list = outcome;
  draw();
}

function draw() {
  render(byId("bans-total"), list && plural(list.total, "ban"));
  render(byId("bans"),
    failure && notice("bad", sentence(failure.message)),
    (status.bans?.problems ?? []).map((problem) => notice("bad", sentence(problem))),
    !list?.bans.length ? empty(list ? "Nobody is banned." : "Loading…") : table([
      ["Client", "mono nowrap", clientCell],
      ["By", "wrap", (ban) => (ban.policy
        ? [policyLink(ban.policy), el("small", {}, ban.rate ? `over ${ban.rate}` : ban.reason, ban.offence > 1 && ` · offence ${ban.offence}`)]
        : "an operator")],
      ["Request", "wide", (ban) => sent(`${ban.host ?? ""}${ban.path ?? ""}` || "–")],
      ["Holds", "nowrap", (ban) => (ban.log_only ? badge("warn", "log only") : [ban.everywhere ? "everywhere" : "at the limiter",
        ban.doubtful && [" ", badge("warn", "browsers need a pass")]])],
      ["Ends", "nowrap", (ban) => (secondsBetween(status.time, ban.end) > 0 ? `in ${between(status.time, ban.end)}` : "ended")],
      ["", "actions", (ban) => action("Lift", ban.client, () => confirmLifting(ban))],
    ], list.bans, (ban) => `${ban.policy ?? ban.override} ${ban.client} ${ban.start}`),
    list?.next && more(list.total - list.bans.length, showMore));
}

function showMore() {
  limit += 5 * pageSize;
  load(loadedFor);
}

// After a change the list may differ although its size does not.
addEventListener("guard-changed", () => ([notBefore, notAfter] = [0, 0]));
