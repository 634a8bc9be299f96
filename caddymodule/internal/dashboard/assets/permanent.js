// Shows the Caddyfile lines that would make an abuse defense's overrides permanent.

import { caddyfileLines } from "./caddyfile.js";
import { toast } from "./confirm.js";
import { el } from "./dom.js";
import { visible } from "./format.js";
import { notice } from "./parts.js";

export function permanentLines({ effective, configured, origin, overrides }) {
  if (!overrides?.length) return null;
  if (JSON.stringify(effective) === JSON.stringify(configured)) {
    return notice("good", "The config now says the same as the overrides of this policy, so you can remove them below.");
  }
  const { lines, unwritable } = caddyfileLines(effective);
  const text = lines.join("\n");
  const copy = () => navigator.clipboard.writeText(`${text}\n`).then(() => toast("Copied."), () => toast("Select the lines to copy them."));
  return [
    el("div", { class: "spread" }, el("h3", {}, "Make it permanent"), el("button", { class: "small", onclick: copy }, "Copy")),
    el("p", { class: "muted" }, "An override is in force. Put these lines in the policy's block", origin && [" at ", el("code", {}, origin)],
      ", in place of its mode, rate, burst, lists and require_user_agent. Then reload Caddy and remove the override."),
    el("pre", { tabindex: 0 }, text),
    unwritable.map((agent) => notice("warn", "A Caddyfile cannot spell the user agent ", el("code", {}, visible(agent)),
      ", so it is missing above. Deny a part of it that has no braces or backslashes.")),
  ];
}
