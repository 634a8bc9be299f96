// The clients that were objected to most, and what can be done about one.

import { confirmBan, confirmReset } from "./actions.js";
import { byId, el, render } from "./dom.js";
import { explain } from "./explain.js";
import { between, count, crawlerText, isHashed, proofText } from "./format.js";
import { action, clientCell, empty, policyLink, refresh, table } from "./parts.js";

const pageSize = 10;
// The server lists no more than this.
const most = 1000;
let shown = pageSize;
let selected;

// One more than is shown tells whether there are more.
export const topLimit = () => Math.min(shown + 1, most);

function showMore() {
  shown = Math.min(shown + 5 * pageSize, most);
  refresh();
}

function showCrawlers(crawlers, name, time) {
  byId("crawlers-card").hidden = crawlers.length === 0;
  render(byId("crawlers"), table([
    ["Crawler", "", (row) => [row.name, el("small", {}, row.category)]],
    ["Proof", "", (row) => proofText(row.proof)],
    !name && ["Policy", "wrap", (row) => policyLink(row.policy)],
    ["Requests", "number", (row) => count(row.requests)],
    ["Denied", "number", (row) => count(row.denied)],
    ["Latest", "muted nowrap", (row) => `${between(row.last_seen, time)} ago`],
  ], crawlers.slice(0, shown), (row) => `${row.policy} ${row.name} ${row.proof}`),
  crawlers.length > shown && el("button", { class: "link more", onclick: showMore }, "Show more"));
}

// `clients` is undefined while it loads.
export function showTop(clients, crawlers, name, time) {
  if (name !== selected) [selected, shown] = [name, pageSize];
  showCrawlers((clients && crawlers) ?? [], name, time);
  if (!clients?.length) return render(byId("top"), empty(clients ? "No client has been refused lately, or would have been." : "Loading…"));
  render(byId("top"), table([
    ["Client", "mono nowrap", clientCell],
    !name && ["Policy", "wrap", (row) => policyLink(row.policy)],
    ["Reason", "", (row) => [row.reason, row.crawler && el("small", {}, crawlerText(row.crawler))]],
    ["Refused", "number", (row) => count(row.blocked)],
    clients.some((row) => row.would_block > 0) && ["Would block", "number", (row) => count(row.would_block)],
    ["Latest", "muted nowrap", (row) => `${between(row.last_seen, time)} ago`],
    ["", "actions", (row) => [
      row.address && action("Explain", row.client, () => explain(row.address, isHashed(row.client) ? row.client : "", row.policy)),
      action("Reset", row.client, () => confirmReset({ target: row.client })),
      row.address && action("Ban", row.address, () => confirmBan(isHashed(row.client) ? row.address : row.client)),
    ]],
  ], clients.slice(0, shown), (row) => `${row.policy} ${row.client}`),
  clients.length > shown && el("button", { class: "link more", onclick: showMore }, "Show more"));
}

byId("ban").onclick = () => confirmBan();
