// The heading, condition, mode and recent figures of one policy, or of all.

import { confirmMode, modes } from "./actions.js";
import { byId, el, render } from "./dom.js";
import { between, count, firstOf, isLimit, limit, moment, percent, plural, secondsBetween, sentence } from "./format.js";
import { loadFigures, takersOf } from "./load.js";
import { badge, notice, policyLink, toneOf } from "./parts.js";

const periods = [["1m", 60, "Last minute"], ["15m", 900, "Last 15 minutes"], ["60m", 3600, "Last hour"]];
const mostWarnings = 3;

export function showSummary(status, name, policy, loading) {
  const missing = () => [el("h1", {}, name), !loading && notice("warn", "The running config has no policy of this name.")];
  render(byId("summary"), policy ? ofPolicy(policy, status.time) : name ? missing() : ofAll(status));
}

function ofPolicy(policy, time) {
  const { effective, configured, keys, load } = policy;
  // A rate of zero is no limit for an abuse_defense, but a rate_limit then refuses every request.
  const [now, written] = [effective, configured].map((settings) =>
    (policy.kind === "rate_limit" && settings.rate && !isLimit(settings.rate) ? `${settings.rate}, a trap` : limit(settings)));
  const rate = effective.rate && now + (now === written ? "" : ` (override; the config says ${written})`);
  const facts = [policy.kind, rate, policy.sites && firstOf(policy.sites, 3), policy.store && `store ${policy.store}`, policy.origin];
  return [
    el("header", {}, el("h1", {}, policy.name), badge(toneOf(policy), policy.condition), modeSwitch(policy)),
    el("p", { class: "muted" }, facts.filter(Boolean).join(" · ")),
    policy.fault ? notice("bad", policy.message) : el("p", { class: "muted" }, policy.message),
    el("dl", { class: "tiles" }, periodTiles(policy, time), load && tile(...loadFigures(load)), keys && !policy.store &&
      tile("Keys in memory", count(keys.used), `of ${count(keys.capacity)}`, [
        `${percent(keys.used, keys.capacity)} full`, keys.in_flight > 0 && `${count(keys.in_flight)} in flight`, keys.waiting > 0 && `${count(keys.waiting)} waiting`,
      ].filter(Boolean).join(" · "))),
    load && takersOf(load),
    reasons("Refused", policy.refusals, policy.since, time),
    reasons("Would have refused", policy.would_refuse, policy.since, time),
  ];
}

const modeSwitch = (policy) => el("div", { class: "modes", role: "group", "aria-label": "Mode" },
  Object.entries(modes).map(([mode, { word }]) => el("button", {
    "data-key": mode, "aria-pressed": String(mode === policy.mode), onclick: () => mode === policy.mode || confirmMode(policy.name, mode, policy),
  }, word)));

function reasons(label, counts = {}, since, time) {
  const largestFirst = Object.entries(counts).toSorted((a, b) => b[1] - a[1]);
  return largestFirst.length > 0 && el("p", { class: "detail" }, el("span", { class: "muted" }, `${label} since ${moment(since, time)}:`),
    largestFirst.map(([reason, n]) => el("span", {}, `${reason} `, el("b", {}, count(n)))));
}

function ofAll({ totals, stores, files, overrides, bans, time }) {
  const warning = (subject, text) => [el("b", {}, subject), text && sentence(text)];
  // A policy's own message says what becomes of requests, so it stands for its store's.
  const told = (store) => totals.faults?.some(({ condition, message }) => condition === "StoreDown" && message.includes(store.name));
  const warnings = [
    ...(totals.faults ?? []).map(({ condition, message, policies: [first], count: n }) =>
      warning([`${condition} in `, policyLink(first), n > 1 && ` and ${count(n - 1)} more`, ". "], message)),
    ...stores.filter((store) => !store.up && !told(store)).map((store) => warning(`The store ${store.name} is down. `, store.error)),
    ...files.filter((file) => file.error || file.stale).map((file) => warning(`${file.path}: `, file.error ?? "It is older than its max_age.")),
    ...(overrides.problems ?? []).map((problem) => warning("Overrides: ", problem)),
    ...(bans?.problems ?? []).map((problem) => warning("Bans: ", problem)),
  ];
  return [
    el("header", {}, el("h1", {}, "Overview"), el("span", { class: "muted" }, "Every policy on this node. A request counts once for each policy that it meets.")),
    warnings.slice(0, mostWarnings).map((content) => notice("bad", content)),
    warnings.length > mostWarnings && el("p", { class: "muted" }, `And ${plural(warnings.length - mostWarnings, "more problem")} among the policies, stores and files.`),
    el("dl", { class: "tiles" }, periodTiles(totals, time)),
  ];
}

// The first period that reaches back past the start of the counts says so, and is the last.
function periodTiles({ counts, since }, time) {
  const age = secondsBetween(since, time);
  return periods.filter((_, i) => i === 0 || periods[i - 1][1] <= age).map(([period, seconds, label]) => {
    const { allowed, would_block: would, blocked, fail_open: open, challenged, passed } = counts[period];
    const total = allowed + would + blocked + open + challenged + passed;
    return tile(seconds <= age ? label : `Since ${moment(since, time)} (${between(since, time)})`, count(total), total === 1 ? "decision" : "decisions", [
      el("span", { class: "key blocked" }, `${count(blocked)} blocked (${percent(blocked, total)})`),
      would > 0 && el("span", { class: "key would_block" }, `${percent(would, total)} would block`),
      challenged > 0 && el("span", { class: "key challenged" }, `${percent(challenged, total)} challenged`),
      passed > 0 && el("span", { class: "key passed" }, `${percent(passed, total)} passed`),
      open > 0 && el("span", { class: "key fail_open" }, `${count(open)} failed open`),
    ]);
  });
}

const tile = (label, figure, unit, detail) =>
  el("div", { class: "card" }, el("dt", {}, label), el("dd", {}, el("b", { class: "figure" }, figure), ` ${unit}`), el("dd", { class: "detail" }, detail));
