// The clients that were objected to most, and what can be done about one.

import { post } from "./api.js";
import { confirmChange } from "./confirm.js";
import { byId, el, render } from "./dom.js";
import { explain } from "./explain.js";
import { between, count } from "./format.js";
import { outcomeOf } from "./overrides.js";
import { Pager, action, empty, policyLink, table } from "./parts.js";

const pager = new Pager(10, draw);
let clients, selected, serverTime;

// `top` is undefined while it loads.
export function showTop(top, name, time) {
  [clients, selected, serverTime] = [top, name, time];
  draw();
}

const isHashed = ({ client }) => client.startsWith("key:");

function draw() {
  if (!clients?.length) return render(byId("top"), empty(clients ? "No client has been refused, or would have been." : "Loading…"));
  render(byId("top"), table([
    ["Client", "mono nowrap", (row) => (isHashed(row)
      ? [el("span", { title: row.client }, `${row.client.slice(0, 16)}…`), row.address && el("small", {}, `from ${row.address}`)]
      : row.client)],
    !selected && ["Policy", "wrap", (row) => policyLink(row.policy)],
    ["Reason", "", (row) => row.reason],
    ["Blocked", "number", (row) => count(row.blocked)],
    ["Would block", "number", (row) => count(row.would_block)],
    ["Last seen", "muted nowrap", (row) => `${between(row.last_seen, serverTime)} ago`],
    ["", "actions", (row) => [
      row.address && action("Explain", row.client, () => explain(row.address, isHashed(row) ? row.client : "")),
      action("Reset", row.client, () => confirmReset(row)),
      row.address && action("Ban", row.address, () => confirmBan(isHashed(row) ? row.address : row.client)),
    ]],
  ], pager.first(clients), (row) => `${row.policy} ${row.client}`), pager.more(clients));
}

function confirmReset({ client }) {
  confirmChange({
    title: `Reset ${client}?`,
    text: "This clears the client's counts and bans in every policy. Access lists and deny checks still apply.",
    verb: "Reset",
    fields: { reason: {} },
    async act({ reason }) {
      const { cleared, lifted, pending, notes = [] } = await post("reset", { target: client, reason });
      return [
        cleared.length > 0 ? `Reset ${client} in ${cleared.join(", ")}.` : `No policy held counts for ${client}.`,
        lifted?.length > 0 && "Its ban is lifted.",
        pending && "The store has yet to hear of it.",
        ...notes,
      ].filter(Boolean).join(" ");
    },
  });
}

function confirmBan(address) {
  confirmChange({
    title: address ? `Ban ${address}?` : "Ban an address",
    text: "Every policy refuses a banned client, even one that only logs, until the ban ends or you remove it.",
    verb: "Ban",
    dangerous: true,
    fields: {
      target: { value: address, required: true, placeholder: "198.51.100.0/24" },
      duration: { value: "1h", required: true },
      reason: { required: true },
    },
    async act({ target, duration, reason }) {
      const ban = await post("ban", { target, for: duration, reason });
      return outcomeOf(ban, `Banned ${ban.target} for ${duration}.`);
    },
  });
}

byId("ban").onclick = () => confirmBan();
