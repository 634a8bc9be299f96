// The form that holds an abuse defense's draft.

import { isLimit } from "./format.js";

const lines = (text) => text.split("\n").filter((line) => line.trim());

export class Draft {
  // The fields that the operator has changed. Nothing else may write to them.
  #edited = new Set();
  #fields;

  constructor(form, onEdit) {
    this.#fields = form.elements;
    form.onsubmit = (event) => event.preventDefault();
    form.oninput = ({ target }) => {
      this.#edited.add(target.name);
      onEdit();
    };
  }

  // Sets the fields that the operator has left alone, and says whether any changed.
  #prefill(values) {
    let changed = false;
    for (const [name, value] of Object.entries(values)) {
      const field = this.#fields[name];
      const property = field.type === "checkbox" ? "checked" : "value";
      if (this.#edited.has(name) || field[property] === value) continue;
      field[property] = value;
      changed = true;
    }
    return changed;
  }

  prefillLists({ deny_cidr = [], deny_user_agent = [], require_user_agent = false }) {
    return this.#prefill({ deny_cidr: deny_cidr.join("\n"), deny_user_agent: deny_user_agent.join("\n"), require_user_agent });
  }

  // A rate and its burst go together, so an edit to either keeps both.
  prefillLimit({ rate, burst }) {
    if (this.#edited.has("rate") || this.#edited.has("burst")) return false;
    return this.#prefill(isLimit(rate) ? { rate, burst: String(burst || "") } : { rate: "", burst: "" });
  }

  useLimit(settings) {
    this.#edited.delete("rate");
    this.#edited.delete("burst");
    this.prefillLimit(settings);
    this.#edited.add("rate");
  }

  forgetEdits() {
    this.#edited.clear();
  }

  // Throws for a burst that JSON cannot carry. The server judges the rest.
  read() {
    const { rate, burst, deny_cidr, deny_user_agent, require_user_agent } = this.#fields;
    if (!/^\s*([1-9]\d{0,14})?\s*$/.test(burst.value)) throw new Error("the burst is not a whole number above zero: write digits only");
    const limit = rate.value.trim() || "0/s";
    return {
      rate: limit,
      burst: (isLimit(limit) && Number(burst.value)) || undefined,
      deny_cidr: lines(deny_cidr.value).flatMap((line) => line.split(",")).map((entry) => entry.trim()).filter(Boolean),
      // A space at either end may be meant, as in "bot ", so these are not trimmed.
      deny_user_agent: lines(deny_user_agent.value),
      require_user_agent: require_user_agent.checked,
    };
  }
}
