// What a load_shed knows of its upstream, and who takes that upstream's time.

import { el } from "./dom.js";
import { count, percent, shortKey } from "./format.js";
import { table } from "./parts.js";

// These are the parts of a tile: its label, figure, unit and detail.
export const loadFigures = ({ capacity, in_flight: inFlight, waiting }) => [
  "Upstream", count(inFlight), "in flight",
  `${capacity > 0 ? `capacity ${count(capacity)}` : "capacity never reached"} · ${count(waiting)} waiting`,
];

export const takersOf = ({ takers }) => takers && el("div", { class: "card scroll" }, table([
  ["Takes the upstream", "mono nowrap", (row) => shortKey(row.client)],
  ["Share", "number", (row) => percent(row.share, 1)],
  ["In flight", "number", (row) => count(row.in_flight)],
  ["Waiting", "number", (row) => count(row.waiting)],
], takers.slice(0, 5), (row) => row.client));
