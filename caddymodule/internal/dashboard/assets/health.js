// The stores and data files that policies depend on.

import { byId, el, render } from "./dom.js";
import { between, count, span } from "./format.js";
import { Pager, badge, table } from "./parts.js";

const pager = new Pager(10, draw);
let rows = [];

export function showHealth({ time, stores, files }) {
  rows = [
    ...stores.map((store) => ({
      name: `store ${store.name}`,
      detail: `${store.address} · ${store.up ? "up" : "down"} for ${between(store.since, time)}`,
      state: !store.up ? ["bad", "Down"] : store.full ? ["bad", "Full"] : ["good", "Up"],
      error: !store.up && store.error,
    })),
    ...files.map((file) => ({
      name: file.path,
      detail: file.missing ? "No data yet" : `${count(file.entries)} ${file.entries === 1 ? "entry" : "entries"} · ${span(file.age_seconds)} old`,
      state: file.missing ? ["bad", "Missing"] : file.held ? ["bad", "Update held"] : file.error ? ["bad", "Update rejected"] : file.stale ? ["warn", "Stale"] : ["good", "Loaded"],
      error: file.error,
    })),
  ].toSorted((a, b) => (a.state[0] === "good") - (b.state[0] === "good"));
  draw();
}

function draw() {
  byId("health").hidden = rows.length === 0;
  render(byId("health"),
    el("h2", {}, "Stores and files"),
    el("div", { class: "scroll" }, table([
      ["Name", "wrap mono", (row) => row.name],
      ["Detail", "wrap wide", (row) => [row.detail, row.error && el("small", {}, row.error)]],
      ["State", "", (row) => badge(...row.state)],
    ], pager.first(rows), (row) => row.name)),
    pager.more(rows));
}
