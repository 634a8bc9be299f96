// The list of policies, with those that need attention first.

import { byId, el, render } from "./dom.js";
import { count } from "./format.js";
import { Pager, badge, policyHref, toneOf } from "./parts.js";

const filter = byId("filter");
const pager = new Pager(50, draw);
let policies = [];
let selected;

export function showPolicies(all, name) {
  policies = all.toSorted((a, b) => (toneOf(b) === "bad") - (toneOf(a) === "bad"));
  selected = name;
  draw();
}

// An inline policy's name is long, and reads best broken after its separators.
const breakable = (name) => name.split(/(?<=[:/])/).map((part) => [part, el("wbr")]);

function entry(name, title, detail, mark) {
  return el("li", { "data-key": name },
    el("a", { href: name ? policyHref(name) : "#", "aria-current": name === selected && "page" },
      el("b", {}, breakable(title)), el("small", {}, detail), mark));
}

function draw() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const matching = policies.filter(({ name, kind, condition }) =>
    words.every((word) => `${name} ${kind} ${condition}`.toLowerCase().includes(word)));
  render(byId("policies"),
    entry(null, "Overview", `${count(policies.length)} ${policies.length === 1 ? "policy" : "policies"}`),
    pager.first(matching).map((policy) => entry(policy.name, policy.name, policy.kind, badge(toneOf(policy), policy.condition))),
    el("li", { "data-key": " end" }, matching.length === 0 && el("p", { class: "empty" }, "No policy matches."), pager.more(matching)));
}

filter.oninput = draw;
