// Words an explanation, and offers what would let the client in.

import { confirmBan, confirmExempt, confirmLifting, confirmMode, confirmRemoval, confirmReset, subjectOf } from "./actions.js";
import { el } from "./dom.js";
import { count, crawlerText, moment, plural, sentence, shortKey, span, visible } from "./format.js";
import { action, badge, notice, policyLink, table } from "./parts.js";

const explanationTones = { refused: "bad", passes: "good" };
const verdictTones = { allowed: "good", exempt: "good", passed: "good", off: "idle" };
// A reset ends these refusals. An exemption ends the others of a limiter too.
const counted = ["rate_limit", "banned", "under_load", "pass_rate"];
const limited = [...counted, "concurrency", "overload", "table_full", "store_down"];
const overruled = ["operator_ban", "banned_everywhere"];
const fieldNames = { url: "the URL", key: "the Key", peer: "the Proxy", "user-agent": "the User agent", header: "Headers", attribute: "Other values" };

// The server words its advice for the command line.
export const inPageTerms = (text) => visible(text)
  .replace(/: look at it with --key \S+/, "")
  .replace(/--(header|attribute) ('[^']*'|\S+)/g, (_, flag, value) => `${value} under ${fieldNames[flag]}`)
  .replace(/--(url|key|peer|user-agent)( <\w+>)?/g, (_, flag) => fieldNames[flag]);

const toneOf = ({ attached, refused, result }) => (!attached ? "idle" : refused && result !== "challenged" ? "bad" : verdictTones[result] ?? "warn");

function place({ country, subdivision, continent, asn }) {
  return [subdivision ?? country ?? continent, asn && `AS${asn}`].filter(Boolean).join(", ");
}

function quota({ quota, wait_seconds: wait }) {
  return [quota && [`${count(quota.remaining)} left`, el("span", { class: "muted" }, ` of ${quota.rate}`)], wait > 0 && el("small", {}, `passes in ${span(wait)}`)];
}

const remarks = (v) => [
  v.note && inPageTerms(v.note),
  v.unsure && `the request may not get here: ${inPageTerms(v.unsure)}`,
  v.refusals > 0 && `it has refused this client ${plural(v.refusals, "time")}, last at ${moment(v.last_refused, Date.now())}`,
  v.as_matcher && "here it chooses a route, and refuses nothing itself",
  v.refused && !v.key && ![...limited, ...overruled].includes(v.reason) && "no reset or exemption lifts this: change the rule, or the policy's mode",
].filter(Boolean).map((remark) => el("small", { class: "remark" }, sentence(remark)));

// Only what would end this very refusal is offered.
function remedies(v, { address }, useKey) {
  const suspect = v.note?.match(/--key (key:[0-9a-f]+)/)?.[1];
  // A bucket that all clients share is not this one's to be exempted by.
  const shared = v.rule.includes(" by none");
  const client = shared ? address : v.key ?? address;
  const reset = () => confirmReset({ target: client, policy: v.policy }, shared ? "All clients share this bucket, so it is cleared for all of them." : undefined);
  return [
    suspect && action("Use that key", `of ${v.policy}`, () => useKey(suspect)),
    // To open a list that the client has not met would help nobody.
    v.attached && v.refused && !v.merely_would && v.kind !== "crowdsec" && !overruled.includes(v.reason) && [
      counted.includes(v.reason) && (!v.never_passes || v.reason === "banned") && action(v.reason === "banned" ? "Lift ban" : "Reset", `in ${v.policy}`, reset),
      limited.includes(v.reason) ? action("Exempt", `from ${v.policy}`, () => confirmExempt(client, v.policy))
        : action("Log only", `for ${v.policy}`, () => confirmMode(v.policy, "log_only", v)),
    ],
  ];
}

// The bans and the exemptions, each with its undoing.
function standing({ address, overrides, bans = [] }) {
  const line = (key, text, button) => el("li", { class: "spread", "data-key": key }, el("span", {}, text), button);
  const lines = [
    ...overrides.filter((o) => o.target).map((o) => line(o.id,
      [el("b", {}, subjectOf(o)), ", by an operator", o.reason && `: ${visible(o.reason)}`],
      o.verb === "ban" ? action("Lift ban", `of ${o.target}`, () => confirmLifting({ client: o.target, override: o.id }))
        : action("End exemption", `of ${shortKey(o.target)}`, () => confirmRemoval(o)))),
    ...bans.filter((ban) => !ban.log_only).map((ban) => line(`${ban.policy ?? ban.decision} ${ban.client}`,
      [el("b", {}, `ban ${shortKey(ban.client)}`), ", by ", ban.decision ? `CrowdSec (${visible(ban.scenario ?? "")})` : policyLink(ban.policy),
        ` from ${moment(ban.start, Date.now())} to ${moment(ban.end, Date.now())}`,
        (ban.host || ban.path) && [", for ", el("bdi", { class: "mono" }, visible(`${ban.host ?? ""}${ban.path ?? ""}`))]],
      action("Lift ban", `by ${ban.policy ?? "CrowdSec"}`, () => confirmLifting(ban.decision ? { ...ban, client: address } : ban)))),
  ];
  return lines.length > 0 && el("ul", { class: "standing" }, lines);
}

// With a URL the order is the request's way. Without, the server has put what matters most first.
function ordered({ url, policies }, first) {
  const numbered = policies.map((verdict, i) => ({ ...verdict, step: url ? i : "" }));
  return url ? numbered : numbered.toSorted((a, b) => (b.policy === first) - (a.policy === first));
}

const verdictTable = (verdicts, explanation, useKey) => verdicts.length > 0 && el("div", { class: "scroll" }, table([
  ["Policy", "wrap", (v) => [policyLink(v.policy), el("small", {}, v.kind, !v.attached && ", attached nowhere")]],
  ["Verdict", "", (v) => [v.merely_would ? badge("warn", "would refuse") : badge(toneOf(v), v.result), el("small", {}, v.reason)]],
  ["Rule", "wrap wide", (v) => [el("code", {}, visible(v.rule)), el("small", {}, v.file, v.line && `:${v.line}`), remarks(v)]],
  ["Quota", "number", quota],
  ["", "actions", (v) => remedies(v, explanation, useKey)],
], verdicts, (v) => `${v.policy} ${v.step}`));

// `pager` cuts the verdicts short, and `fold` those that merely would refuse, of which it shows none at first.
export function showExplanation(explanation, { key, first, pager, fold, useKey }) {
  const { address, url, method, location, summary, result, notes = [] } = explanation;
  const all = ordered(explanation, first);
  const [verdicts, folded] = [all.filter((v) => !v.merely_would), all.filter((v) => v.merely_would)];
  return [
    notice(explanationTones[result] ?? "warn", el("b", { class: "lead" }, visible(summary)),
      el("small", {}, [url && visible(`${method} ${url}`), location && `from ${place(location)}`, explanation.crawler && `as ${crawlerText(explanation.crawler)}`].filter(Boolean).join(" "))),
    notes.map((note) => el("small", {}, sentence(inPageTerms(note)))),
    standing(explanation),
    // The policy that refuses is the last on the way, so the way is never cut.
    verdictTable(url ? verdicts : pager.first(verdicts), explanation, useKey),
    !url && pager.more(verdicts),
    folded.length > 0 && el("div", { class: "folded", "data-key": "folded" },
      el("button", { class: "link", "aria-expanded": String(fold.shown > 0), onclick: () => fold.toggle() },
        `${fold.shown > 0 ? "Hide" : "Show"} the ${count(folded.length)} that would refuse it, but ${folded.length === 1 ? "has" : "have"} not lately`),
      fold.shown > 0 && [verdictTable(fold.first(folded), explanation, useKey), fold.more(folded)]),
    el("div", { class: "remedies", "data-key": "remedies" }, el("small", {}, "In every policy:"),
      action("Reset", `${address} everywhere`, () => confirmReset({ target: address, key })),
      action("Exempt", `${address} everywhere`, () => confirmExempt(address)),
      key && action("Exempt the key", "everywhere", () => confirmExempt(key)),
      action("Ban", `${address} everywhere`, () => confirmBan(address))),
  ];
}
