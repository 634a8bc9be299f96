// Small pieces that several panels share.

import { el } from "./dom.js";
import { count, isHashed, shortKey, visible } from "./format.js";

const conditionTones = { Enforcing: "good", LogOnly: "warn" };

export const toneOf = (policy) => (policy.fault ? "bad" : conditionTones[policy.condition] ?? "idle");

// A challenged request was not served either.
export const refusedIn = (counts) => counts.blocked + counts.challenged;

export const selectedName = () => new URLSearchParams(location.hash.slice(1)).get("policy");

// Asks for the page's next poll now.
export const refresh = () => dispatchEvent(new Event("guard-refresh"));

export const badge = (tone, text) => el("span", { class: `badge ${tone}` }, text);

export const notice = (tone, ...content) => el("p", { class: `notice ${tone}` }, content);

export const empty = (text) => el("p", { class: "empty" }, text);

export const sent = (text) => el("div", { class: "sent mono", title: visible(text) }, visible(text));

export const policyHref = (name) => `#${new URLSearchParams({ policy: name })}`;

export const policyLink = (name) => el("a", { href: policyHref(name) }, name);

// A button in a row. Its label names the row's subject for a screen reader.
export const action = (verb, subject, onclick) => el("button", { class: "small", "data-key": verb, "aria-label": `${verb} ${subject}`, onclick }, verb);

export const clientCell = ({ client, label, address }) => [
  label && el("div", {}, visible(label)),
  isHashed(client) ? [el("span", { title: client }, shortKey(client)), address && el("small", {}, `from ${address}`)] : client,
];

export const more = (left, onclick) => left > 0 && el("button", { class: "link more", onclick }, `Show more (${count(left)} left)`);

// Each column is [heading, class, function from an item to its cell's content].
// On a phone the rows are stacked, and each cell shows its own heading.
export function table(columns, items, keyOf) {
  const shown = columns.filter(Boolean);
  return el("table", {},
    el("thead", {}, el("tr", {}, shown.map(([heading, style]) => el("th", { class: ["number", "actions"].includes(style) && style, scope: "col" }, heading)))),
    el("tbody", {}, items.map((item) =>
      el("tr", { "data-key": keyOf(item) }, shown.map(([heading, style, cell]) => el("td", { class: style, "data-heading": heading || null }, cell(item)))))));
}

// Keeps a long list short until the operator asks for more of it.
export class Pager {
  constructor(size, redraw) {
    Object.assign(this, { size, redraw, shown: size });
  }

  rewind() {
    this.shown = this.size;
  }

  close() {
    this.shown = 0;
  }

  toggle() {
    this.shown = this.shown > 0 ? 0 : this.size;
    this.redraw();
  }

  first(items) {
    return items.slice(0, this.shown);
  }

  more(items) {
    return more(items.length - this.shown, () => {
      this.shown += this.size;
      this.redraw();
    });
  }
}
