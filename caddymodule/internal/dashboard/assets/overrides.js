// The overrides in force, the selected policy's and then the newest first.

import { confinedTo, confirmRemoval, subjectOf } from "./actions.js";
import { byId, el, render } from "./dom.js";
import { between, count, limit, plural, sentence, shortKey, visible } from "./format.js";
import { Pager, action, badge, empty, notice, policyLink, table } from "./parts.js";

const stateTones = { active: "good", pending: "warn", invalid: "bad" };
const pager = new Pager(10, draw);
let overrides, status;

export function showOverrides(list, latestStatus, selected) {
  overrides = list.toReversed().sort((a, b) => (b.policy === selected) - (a.policy === selected));
  status = latestStatus;
  draw();
}

// A rate of 0 lifts the limit of an abuse defense, but admits nothing of a tier or a key.
const rateOf = (settings) => (confinedTo(settings) && parseInt(settings.rate, 10) === 0 ? "suspended" : limit(settings));

export const settingsOf = (settings) => [
  confinedTo(settings),
  settings.grant && `${count(parseInt(settings.grant, 10))} more`,
  settings.target && settings.label && visible(settings.label),
  settings.mode,
  settings.rate ? rateOf(settings) : settings.burst && `burst ${settings.burst}`,
  settings.deny_cidr && plural(settings.deny_cidr.length, "denied network"),
  settings.deny_user_agent && plural(settings.deny_user_agent.length, "denied user agent"),
  settings.require_user_agent && "user agent required",
].filter(Boolean).join(" · ");

function draw() {
  const { shared, problems = [] } = status.overrides;
  const sound = problems.length === 0 && !(shared && status.stores.some((store) => store.name === "default" && !store.up));
  const reach = shared ? "Shared with every node through the store." : "They apply to this node, and survive restarts.";
  render(byId("overrides-reach"), sound ? reach : "For now, a change may hold on this node alone.");
  render(byId("overrides"),
    problems.map((problem) => notice("bad", sentence(problem))),
    overrides.length === 0 ? empty("No overrides.") : table([
      ["Override", "wrap", (o) => [
        el("b", {}, `${o.verb} `), o.target && el("code", { title: o.target }, shortKey(o.target)), o.target && o.policy && " in ", o.policy && policyLink(o.policy),
        el("small", {}, settingsOf(o)),
      ]],
      ["Reason", "wrap", (o) => [o.reason ? visible(o.reason) : "–", el("small", {}, `${between(o.created, status.time)} ago`, o.node && ` on ${o.node}`)]],
      ["Ends", "nowrap", (o) => (o.expires ? `in ${between(status.time, o.expires)}` : "when removed")],
      ["State", "wrap", (o) => [badge(stateTones[o.state] ?? "idle", o.state), el("small", {}, o.message)]],
      ["", "actions", (o) => action("Remove", subjectOf(o), () => confirmRemoval(o))],
    ], pager.first(overrides), (o) => o.id),
    pager.more(overrides));
}
