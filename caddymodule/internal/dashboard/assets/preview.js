// Words the result of a replay.

import { el } from "./dom.js";
import { count, percent, plural, span } from "./format.js";
import { clientCell, sent, table } from "./parts.js";

export function replaySentence({ would_block: refused, requests, span_seconds: seconds }) {
  if (requests === 0) return "No recent request was recorded, so the replay says nothing about this draft.";
  return `It would have refused ${count(refused)} of ${plural(requests, "request")} (${percent(refused, requests)}) over ${span(seconds)}.`;
}

export function replayFigures(replay) {
  const { requests, would_block: refused } = replay;
  const notes = replay.notes.map((note) => el("p", {}, el("small", {}, note)));
  if (requests === 0) return [el("p", { class: "empty" }, replaySentence(replay)), notes];
  return [
    el("p", {}, el("b", { class: "figure" }, count(refused)), ` of ${plural(requests, "request")} would be refused (${percent(refused, requests)})`),
    el("p", { class: "muted" }, `${plural(replay.clients, "client")} over ${span(replay.span_seconds)}.`),
    el("ul", { class: "reasons" }, Object.entries(replay.by_reason).toSorted((a, b) => b[1] - a[1]).map(([reason, n]) =>
      el("li", {}, el("span", {}, reason), el("progress", { max: refused, value: n, "aria-hidden": "true" }), el("b", {}, count(n))))),
    notes,
  ];
}

export function replayClients({ top_clients: clients }, kind) {
  return clients.length > 0 && table([
    ["Most hit by the draft", "mono nowrap", clientCell],
    ["Refused", "number", (row) => `${count(row.would_block)} of ${count(row.requests)}`],
    ["Reason", "", (row) => row.reason],
    kind === "abuse_defense" && ["User agent", "wrap wide", (row) => (row.user_agent ? sent(row.user_agent) : el("span", { class: "muted" }, "none"))],
    clients.some((row) => row.path) && ["Last refused", "wrap wide", (row) => sent(`${row.method ?? ""} ${row.host ?? ""}${row.path ?? ""}`)],
  ], clients, (row) => row.client);
}

// A replay starts every client afresh, so its figures do not show this.
export const bansStay = ({ bans, mode }) => bans > 0 && mode === "enforce" &&
  `A new rate lifts no ban: the ${bans === 1 ? "one that is running stays until it ends" : `${count(bans)} that are running stay until they end`}, or you lift ${bans === 1 ? "it" : "them"} under Bans.`;
