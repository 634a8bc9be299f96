// The card on which an abuse defense is drafted, replayed and enforced.

import { post } from "./api.js";
import { confirmChange } from "./confirm.js";
import { byId, el, render } from "./dom.js";
import { Draft } from "./draft.js";
import { count, limit, sentence } from "./format.js";
import { outcomeOf, settingsOf } from "./overrides.js";
import { empty, notice } from "./parts.js";
import { permanentLines } from "./permanent.js";
import { replayClients, replayFigures, replaySentence } from "./preview.js";

const typingPause = 300;
const refreshInterval = 5000;
const overrideFields = { duration: { placeholder: "until removed" }, reason: {} };
const modes = {
  enforce: { word: "Enforce" },
  log_only: { word: "Log only", verb: "Switch to log only", effect: "It will count what it would refuse, and serve everyone." },
  off: { word: "Off", verb: "Switch off", effect: "It will serve everyone, and judge nothing." },
};

// Cards are kept, so that a draft survives a look at another policy.
const cards = new Map();

export function showDefense(policy) {
  const holder = byId("defense");
  holder.hidden = policy?.kind !== "abuse_defense";
  if (holder.hidden) return holder.replaceChildren();
  if (!cards.has(policy.name)) cards.set(policy.name, new Card(policy));
  cards.get(policy.name).show(holder, policy);
}

class Card {
  #root = byId("defense-card").content.firstElementChild.cloneNode(true);
  #draft = new Draft(this.#part("form"), () => this.#invalidate(typingPause));
  #policy;
  #timer;
  // Every change to the draft starts a new version. A reply counts only for
  // the version that asked, however late it arrives.
  #version = 0;
  #replay = null;
  #replayIsCurrent = false;
  #error = null;
  #prefilled = false;

  constructor(policy) {
    this.#policy = policy;
    this.#draft.prefillLimit(policy.effective);
    this.#part("select").onchange = () => this.#invalidate(0);
    this.#part(".enforce").onclick = () => this.#confirmEnforce();
    this.#part("[name=discard]").onclick = () => this.#startOver();
  }

  show(holder, policy) {
    this.#policy = policy;
    const arriving = !this.#root.isConnected;
    if (arriving) holder.replaceChildren(this.#root);
    // Untouched lists and an enforced rate follow the policy, or Enforce would undo a colleague's change.
    const limitMoved = policy.mode === "enforce" && this.#draft.prefillLimit(policy.effective);
    if (this.#draft.prefillLists(policy.effective) || limitMoved || arriving) this.#invalidate(0);
    else this.#draw();
  }

  #part(selector) {
    return this.#root.querySelector(selector);
  }

  #startOver() {
    this.#draft.forgetEdits();
    this.#draft.prefillLimit(this.#policy.effective);
    this.#draft.prefillLists(this.#policy.effective);
    this.#prefilled = false;
    this.#invalidate(0);
  }

  #invalidate(delay) {
    this.#version++;
    this.#replayIsCurrent = false;
    this.#error = null;
    this.#schedule(delay);
    this.#draw();
  }

  #schedule(delay) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#refresh(), delay);
  }

  async #ask() {
    return post("replay", { policy: this.#policy.name, last: this.#part("select").value, ...this.#draft.read() });
  }

  async #refresh() {
    if (!this.#root.isConnected) return;
    if (document.hidden) return this.#schedule(typingPause);
    const version = this.#version;
    const answer = await this.#ask().catch((error) => error);
    if (version !== this.#version) return;
    if (answer instanceof Error) {
      [this.#replay, this.#replayIsCurrent, this.#error] = [null, false, answer];
    } else if (this.#prefillFrom(answer)) {
      return this.#invalidate(0);
    } else {
      [this.#replay, this.#replayIsCurrent, this.#error] = [answer, true, null];
    }
    this.#schedule(refreshInterval);
    this.#draw();
  }

  // The first replay gives the rate to start from, unless one is being enforced.
  #prefillFrom({ suggested }) {
    const wanted = !this.#prefilled && suggested && this.#policy.mode !== "enforce";
    this.#prefilled = true;
    if (wanted) this.#draft.prefillLimit(suggested);
    return wanted;
  }

  #draw() {
    const { mode } = this.#policy;
    const replay = this.#replay;
    render(this.#part(".modes"),
      el("span", { class: "muted" }, "Mode: ", el("b", {}, modes[mode].word)),
      ["log_only", "off"].filter((other) => other !== mode).map((other) =>
        el("button", { class: "small", "data-key": other, onclick: () => this.#confirmMode(other) }, `${modes[other].verb}…`)));
    render(this.#part(".hints"),
      this.#hint("In force", this.#policy.effective),
      replay?.suggested && this.#hint("Suggested", replay.suggested,
        `Recent peak per client: ${count(replay.peak.per_second)}/s, ${count(replay.peak.per_minute)}/m.`));
    render(this.#part(".preview"),
      this.#error ? notice("bad", sentence(this.#error.message)) : replay ? replayFigures(replay) : empty("Replaying recent requests…"));
    render(this.#part(".hit"), replay && replayClients(replay));
    render(this.#part(".gate"), this.#replayIsCurrent ? "Nothing changes until you enforce." : "Enforce waits for a replay of this draft.");
    render(this.#part(".permanent"), permanentLines(this.#policy));
    this.#root.classList.toggle("outdated", Boolean(replay) && !this.#replayIsCurrent);
    this.#part(".enforce").disabled = !this.#replayIsCurrent;
  }

  #hint(label, settings, detail) {
    const onclick = () => {
      this.#draft.useLimit(settings);
      this.#invalidate(0);
    };
    return el("small", {}, `${label}: `,
      el("button", { type: "button", class: "link", title: "Use in the draft", onclick }, limit(settings)), detail && `. ${detail}`);
  }

  // What is applied is the server's own account of the draft that it replayed.
  #confirmEnforce() {
    const { policy, draft, notes } = this.#replay;
    confirmChange({
      title: `Enforce this draft on ${policy}?`,
      text: [sentence(settingsOf(draft)), replaySentence(this.#replay), ...notes].join(" "),
      verb: "Enforce",
      fields: overrideFields,
      act: async ({ duration, reason }) => {
        const override = await post("set", { policy, mode: "enforce", ...draft, for: duration, reason });
        this.#draft.forgetEdits();
        this.#part(".permanent").scrollIntoView({ block: "center" });
        return outcomeOf(override, `${policy} now enforces the draft.`);
      },
    });
  }

  #confirmMode(mode) {
    const policy = this.#policy.name;
    confirmChange({
      title: `${modes[mode].verb}: ${policy}?`,
      text: modes[mode].effect,
      verb: modes[mode].verb,
      fields: overrideFields,
      act: async ({ duration, reason }) =>
        outcomeOf(await post("mode", { policy, mode, for: duration, reason }), `${policy} is now in mode ${mode}.`),
    });
  }
}
