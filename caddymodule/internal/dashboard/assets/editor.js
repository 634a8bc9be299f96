// The card on which a limiter or an abuse defense is drafted, replayed and applied.

import { outcomeOf, overrideFields } from "./actions.js";
import { post } from "./api.js";
import { confirmChange } from "./confirm.js";
import { byId, el, render } from "./dom.js";
import { Draft, hasBurst } from "./draft.js";
import { count, isLimit, limit, sentence } from "./format.js";
import { settingsOf } from "./overrides.js";
import { empty, notice } from "./parts.js";
import { permanentLines } from "./permanent.js";
import { bansStay, replayClients, replayFigures, replaySentence } from "./preview.js";

const typingPause = 300;
const refreshInterval = 5000;

// Cards are kept, so that a draft survives a look at another policy.
const cards = new Map();

export function showEditor(policy, overrides) {
  const holder = byId("editor");
  // A trap, or a limiter of connections alone, has no rate to draft.
  holder.hidden = !(policy?.kind === "abuse_defense" || (policy?.kind === "rate_limit" && isLimit(policy.configured.rate)));
  if (holder.hidden) return holder.replaceChildren();
  const key = `${policy.kind} ${policy.name}`;
  if (!cards.has(key)) cards.set(key, new Card(policy, key));
  cards.get(key).show(holder, policy, overrides);
}

class Card {
  #root = byId("editor-card").content.firstElementChild.cloneNode(true);
  #draft;
  #policy;
  #overrides = [];
  #timer;
  // Every change to the draft starts a new version. A reply counts only for
  // the version that asked, however late it arrives.
  #version = 0;
  #replay = null;
  #error = null;
  // The settings that Apply would send. It is null until the draft as it now
  // stands has been replayed, or is known to be beyond replaying.
  #ready = null;
  // The limit that was in force when the draft began, and whether the suggestion has had its turn.
  #base;
  #suggested = false;

  constructor(policy, key) {
    [this.#policy, this.#base] = [policy, limit(policy.effective)];
    this.#draft = new Draft(this.#part("form"), key, () => this.#invalidate(typingPause));
    this.#draft.prefillLimit(policy.effective);
    this.#part(".lists").hidden = policy.kind !== "abuse_defense";
    this.#part("[name=rate]").placeholder = policy.kind === "abuse_defense" ? "no limit" : "600/m";
    this.#part("select").onchange = () => this.#invalidate(0);
    this.#part(".enforce").onclick = () => this.#confirm();
    this.#part("[name=discard]").onclick = () => this.#startOver();
  }

  show(holder, policy, overrides) {
    const limitMoved = limit(policy.effective) !== limit(this.#policy.effective);
    [this.#policy, this.#overrides] = [policy, overrides];
    const arriving = !this.#root.isConnected;
    if (arriving) holder.replaceChildren(this.#root);
    // What is untouched follows the policy, or applying would undo a colleague's change.
    if (!this.#draft.isEdited) this.#base = limit(policy.effective);
    const followed = limitMoved && this.#draft.prefillLimit(policy.effective);
    if (this.#draft.prefillLists(policy.effective) || followed || arriving) this.#invalidate(0);
    else this.#draw();
  }

  #part(selector) {
    return this.#root.querySelector(selector);
  }

  #startOver() {
    this.#draft.forgetEdits();
    this.#draft.prefillLimit(this.#policy.effective);
    this.#draft.prefillLists(this.#policy.effective);
    [this.#base, this.#suggested] = [limit(this.#policy.effective), false];
    this.#invalidate(0);
  }

  #invalidate(delay) {
    this.#version++;
    this.#ready = this.#error = null;
    this.#schedule(delay);
    this.#draw();
  }

  #schedule(delay) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#refresh(), delay);
  }

  async #ask() {
    const policy = this.#policy.name;
    let settings;
    try {
      settings = this.#draft.read(this.#policy);
      const replay = await post("replay", { policy, last: this.#part("select").value, ...settings });
      // What is applied is the server's own account of the draft that it replayed.
      return { replay, ready: replay.draft };
    } catch (error) {
      // If the policy cannot be replayed even as it is, as on layer4, the draft is not at fault.
      const why = error.status === 400 && await post("replay", { policy, last: "1s" }).then(() => null, (refusal) => refusal);
      return why?.status === 400 ? { error: why, ready: settings } : { error };
    }
  }

  async #refresh() {
    if (!this.#root.isConnected) return;
    if (document.hidden) return this.#schedule(typingPause);
    const version = this.#version;
    const { replay = null, error = null, ready = null } = await this.#ask();
    if (version !== this.#version) return;
    if (replay && this.#startFrom(replay)) return this.#invalidate(0);
    [this.#replay, this.#error, this.#ready] = [replay, error, ready];
    // A mistake stays one until it is edited, and each try is an error in Caddy's log.
    if (error?.status !== 400 && !(error instanceof RangeError)) this.#schedule(refreshInterval);
    this.#draw();
  }

  // An abuse defense that does not enforce yet starts from the first suggestion.
  #startFrom({ suggested }) {
    const { kind, mode } = this.#policy;
    const wanted = !this.#suggested && suggested && kind === "abuse_defense" && mode !== "enforce" && !this.#part(".pair").contains(document.activeElement);
    this.#suggested = true;
    return wanted && this.#draft.prefillLimit(suggested);
  }

  get #verb() {
    return this.#policy.mode === "enforce" ? "Apply" : "Enforce";
  }

  #draw() {
    const { kind, effective } = this.#policy;
    const [replay, error, ready] = [this.#replay, this.#error, this.#ready];
    this.#part("[name=burst]").closest("label").hidden = !hasBurst(kind, effective);
    render(this.#part(".hints"),
      this.#hint("The policy has", effective),
      replay?.suggested && this.#hint("Suggested", replay.suggested,
        `Recent peak per client: ${count(replay.peak.per_second)}/s, ${count(replay.peak.per_minute)}/m.`),
      this.#base !== limit(effective) && notice("warn", `The policy changed from ${this.#base} to ${limit(effective)} since you began this draft.`));
    render(this.#part(".preview"),
      error ? notice(ready ? "warn" : "bad", ready && el("b", {}, "There is no preview. "), sentence(error.message))
        : replay ? replayFigures(replay) : empty("Replaying recent requests…"),
      bansStay(this.#policy) && notice("warn", bansStay(this.#policy)));
    render(this.#part(".hit"), replay && replayClients(replay, kind));
    render(this.#part(".gate"), ready ? `Nothing changes until you ${this.#verb.toLowerCase()}.` : `${this.#verb} waits for a replay of this draft.`);
    render(this.#part(".enforce"), `${this.#verb}…`);
    render(this.#part(".permanent"), permanentLines(this.#policy, this.#overrides));
    this.#root.classList.toggle("pending", Boolean(replay) && !ready);
    this.#part(".enforce").disabled = !ready;
  }

  #hint(label, settings, detail) {
    const onclick = () => {
      this.#draft.useLimit(settings);
      this.#invalidate(0);
    };
    return el("small", {}, `${label}: `,
      el("button", { type: "button", class: "link", title: "Use in the draft", onclick }, limit(settings)), detail && `. ${detail}`);
  }

  #confirm() {
    const { name: policy, mode } = this.#policy;
    // An override that repeated the mode would hold it against later edits of the config.
    const settings = { ...this.#ready, mode: mode === "enforce" ? undefined : "enforce" };
    const evidence = this.#replay ? [replaySentence(this.#replay), ...this.#replay.notes] : ["It has not been replayed."];
    confirmChange({
      title: `${this.#verb} this draft on ${policy}?`,
      text: [`${settingsOf(settings)}.`, ...evidence, bansStay(this.#policy)].filter(Boolean).join(" "),
      verb: this.#verb,
      fields: overrideFields,
      act: async ({ duration, reason }) => {
        const override = await post("set", { policy, ...settings, for: duration, reason });
        this.#draft.forgetEdits();
        return outcomeOf(override, `${policy} now enforces the draft.`);
      },
    });
  }
}
