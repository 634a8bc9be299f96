// Shows the Caddyfile lines that would make a policy's overrides permanent.

import { caddyfileLines } from "./caddyfile.js";
import { toast } from "./confirm.js";
import { el } from "./dom.js";
import { count, visible } from "./format.js";
import { notice } from "./parts.js";

// A policy on one line has no block to put the lines in, so they come with one.
function withBlock({ kind, name, inline, matcher }, lines) {
  return [[kind, inline ? matcher : name, "{"].filter(Boolean).join(" "), ...lines.map((line) => `\t${line}`), "}"];
}

// Each limiter of a shorthand is named after the option that sets its rate, but for these.
const optionOf = (role) => ({ probe: "probes", scan: "missing" })[role] ?? role;

const forShorthand = ({ name, effective, configured }) => [
  effective.mode !== configured.mode && `mode ${effective.mode}`,
  effective.rate !== configured.rate && `${optionOf(name.split("@")[0])} ${effective.rate}`,
].filter(Boolean);

function instruction({ kind, origin, shorthand, one_line: oneLine }) {
  if (shorthand) return ["Add these options to the ", el("code", {}, shorthand), " at ", el("code", {}, origin), ", in braces. A mode there holds for all of its limiters."];
  if (oneLine) return ["Put these lines in place of the line at ", el("code", {}, origin), "."];
  const settings = kind === "abuse_defense" ? "mode, rate, burst, lists and require_user_agent" : "mode, rate and burst";
  return ["Put these lines in the policy's block", origin && [" at ", el("code", {}, origin)],
    `, in place of its ${settings}. A rate before the block's brace must go too.`];
}

function sharing({ origin, shared_with: others }) {
  const sites = others === 1 ? "1 other site" : `${count(others)} other sites`;
  return others > 0 && notice("warn", el("b", {}, `That changes ${sites} too.`), " The line at ", el("code", {}, origin),
    " is imported by each of them. To change this site alone, replace its import with a copy of the imported lines, and edit the copy.");
}

export function permanentLines(policy, overrides) {
  const { name, effective, configured } = policy;
  // The lines cannot stand for an exemption, or for the rate of one tier or key.
  const own = overrides.filter((o) => o.policy === name && !o.target && !o.tier && !o.key && o.state !== "invalid");
  if (own.length === 0) return null;
  if (JSON.stringify(effective) === JSON.stringify(configured)) {
    return notice("good", "The config now says the same as the overrides of its settings, so you can remove those below.");
  }
  const { lines, unwritable } = caddyfileLines(effective);
  const text = (policy.shorthand ? forShorthand(policy) : policy.one_line ? withBlock(policy, lines) : lines).join("\n");
  const copy = () => navigator.clipboard.writeText(`${text}\n`).then(() => toast("Copied."), () => toast("Select the lines to copy them."));
  return [
    el("div", { class: "spread" }, el("h3", {}, "Make it permanent"), el("button", { class: "small", onclick: copy }, "Copy")),
    el("p", { class: "muted" }, "An override is in force. ", instruction(policy), " Then reload Caddy and remove the override."),
    sharing(policy),
    el("pre", { tabindex: 0 }, text),
    unwritable.map((agent) => notice("warn", "A Caddyfile cannot spell the user agent ", el("code", {}, visible(agent)),
      ", so it is missing above. Deny a part of it that has no braces or backslashes.")),
  ];
}
