// The bans that hold, newest first, each with a button to lift it.
// It asks for its own data, and only when the list can have changed.

import { confirmLifting } from "./actions.js";
import { post } from "./api.js";
import { byId, el, render } from "./dom.js";
import { between, moment, plural, secondsBetween, sentence, visible } from "./format.js";
import { action, badge, clientCell, empty, more, notice, policyLink, sent, table } from "./parts.js";

const pageSize = 10;
const typingPause = 200;
// Listing looks at every ban, so a large table is asked seldom.
const restFactor = 10;
const longestRest = 30000;
const searchField = byId("bans-search");

let status, policy, list, failure, typing;
let limit = pageSize;
// What the list was loaded for, and when it may and must be loaded again.
let loadedFor, notBefore = 0, notAfter = 0;
// Only the latest request may draw.
let loads = 0;

export function showBans(latestStatus, name, selected) {
  if (name !== policy) [list, limit, notBefore, notAfter] = [undefined, pageSize, 0, 0];
  [status, policy] = [latestStatus, name];
  // An operator's bans are listed too, so the overview has the card while there are overrides.
  byId("bans-card").hidden = name ? !selected?.bans : !status.bans && status.overrides.count === 0;
  if (byId("bans-card").hidden) return;
  const running = name ? selected.bans : (status.bans?.count ?? 0) + (status.bans?.log_only ?? 0);
  const state = JSON.stringify([running, status.bans, status.overrides.count]);
  const now = performance.now();
  if (running === 0 && status.overrides.count === 0) [list, failure, loadedFor, loads, notBefore] = [{ bans: [], total: 0 }, undefined, state, loads + 1, 0];
  else if (now >= notBefore && (state !== loadedFor || now >= notAfter)) load(state);
  draw();
}

async function load(state) {
  const [mine, started, search] = [++loads, performance.now(), searchField.value.trim()];
  [loadedFor, notBefore] = [state, Infinity];
  // The search may be a secret key, and Caddy logs the URL of every admin request.
  const outcome = await post("search-bans", { policy: policy ?? undefined, search, limit }).catch((error) => ({ error }));
  if (mine !== loads) return;
  const now = performance.now();
  [notBefore, notAfter] = [now + Math.min(restFactor * (now - started), longestRest), now + longestRest];
  failure = outcome.error;
  if (failure) loadedFor = undefined;
  else list = { ...outcome, search };
  draw();
}

function draw() {
  render(byId("bans-total"), list && plural(list.total, "ban") + (list.search ? " found" : ""));
  render(byId("bans"),
    failure && notice("bad", sentence(failure.message)),
    (status.bans?.problems ?? []).map((problem) => notice("bad", sentence(problem))),
    !list?.bans.length ? empty(!list ? "Loading…" : list.search ? "No ban matches." : "Nobody is banned.") : table([
      ["Client", "mono nowrap", clientCell],
      ["By", "wrap", (ban) => (ban.policy
        ? [policyLink(ban.policy), el("small", {}, ban.rate ? `over ${ban.rate}` : ban.reason, ban.offence > 1 && ` · offence ${ban.offence}`)]
        : ban.decision ? ["CrowdSec", el("small", {}, visible(`${ban.scenario} (${ban.origin})`))] : "an operator")],
      ["Request", "wide", (ban) => sent(`${ban.host ?? ""}${ban.path ?? ""}` || "–")],
      ["Holds", "nowrap", (ban) => (ban.log_only ? badge("warn", "log only") : [ban.everywhere ? "everywhere" : "at the limiter",
        (ban.doubtful || ban.captcha) && [" ", badge("warn", ban.captcha ? "needs a pass" : "browsers need a pass")]])],
      ["Began", "nowrap", (ban) => [moment(ban.start, status.time),
        el("small", {}, secondsBetween(status.time, ban.end) > 0 ? `ends in ${between(status.time, ban.end)}` : "has ended")]],
      ["", "actions", (ban) => action("Lift", ban.client, () => confirmLifting(ban))],
    ], list.bans, (ban) => `${ban.policy ?? ban.override ?? ban.decision} ${ban.client} ${ban.start}`),
    list?.next && more(list.total - list.bans.length, showMore));
}

function showMore() {
  limit += 5 * pageSize;
  load(loadedFor);
}

searchField.oninput = () => {
  clearTimeout(typing);
  limit = pageSize;
  typing = setTimeout(() => load(loadedFor), typingPause);
};

// After a change the list may differ although its size does not.
addEventListener("guard-changed", () => ([notBefore, notAfter] = [0, 0]));
