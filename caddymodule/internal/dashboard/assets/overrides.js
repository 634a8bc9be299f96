// The overrides in force, newest first.

import { remove } from "./api.js";
import { confirmChange } from "./confirm.js";
import { byId, el, render } from "./dom.js";
import { between, limit, plural, sentence, visible } from "./format.js";
import { Pager, action, badge, empty, notice, policyLink, table } from "./parts.js";

const stateTones = { active: "good", pending: "warn", invalid: "bad" };
const pager = new Pager(10, draw);
let overrides, status;

export function showOverrides(list, latestStatus) {
  [overrides, status] = [list.toReversed(), latestStatus];
  draw();
}

// Adds to a message of success what still stands in the override's way.
export const outcomeOf = (override, success) => (override.message ? `${success} ${sentence(override.message)}` : success);

export const subjectOf = (override) => `${override.verb} ${override.target ?? override.policy ?? override.id}`;

export const settingsOf = (settings) => [
  settings.mode,
  settings.rate ? limit(settings) : settings.burst && `burst ${settings.burst}`,
  settings.deny_cidr && plural(settings.deny_cidr.length, "denied network"),
  settings.deny_user_agent && plural(settings.deny_user_agent.length, "denied user agent"),
  settings.require_user_agent && "user agent required",
].filter(Boolean).join(" · ");

function draw() {
  const { shared, problems = [] } = status.overrides;
  render(byId("overrides-reach"), shared ? "Shared with every node through the store." : "They apply to this node, and survive restarts.");
  render(byId("overrides"),
    problems.map((problem) => notice("bad", sentence(problem))),
    overrides.length === 0 ? empty("No overrides. The config alone decides.") : table([
      ["Override", "wrap", (o) => [
        el("b", {}, `${o.verb} `), o.policy ? policyLink(o.policy) : el("code", {}, o.target), el("small", {}, settingsOf(o)),
      ]],
      ["Reason", "wrap", (o) => [o.reason ? visible(o.reason) : "–", el("small", {}, `${between(o.created, status.time)} ago`, o.node && ` on ${o.node}`)]],
      ["Ends", "nowrap", (o) => (o.expires ? `in ${between(status.time, o.expires)}` : "when removed")],
      ["State", "wrap", (o) => [badge(stateTones[o.state] ?? "idle", o.state), el("small", {}, o.message)]],
      ["", "actions", (o) => action("Remove", subjectOf(o), () => confirmRemoval(o))],
    ], pager.first(overrides), (o) => o.id),
    pager.more(overrides));
}

function confirmRemoval(override) {
  confirmChange({
    title: `Remove the override “${subjectOf(override)}”?`,
    text: "The config, and any other overrides, apply again at once.",
    verb: "Remove",
    dangerous: true,
    fields: { reason: {} },
    act: async ({ reason }) => outcomeOf(await remove(`overrides/${encodeURIComponent(override.id)}`, { reason }), "Removed the override."),
  });
}
