// The changes that several panels offer. Each asks first, and reports what the server did.

import { post, remove } from "./api.js";
import { confirmChange } from "./confirm.js";
import { firstOf, plural, sentence, shortKey, visible } from "./format.js";

export const overrideFields = { duration: { placeholder: "until removed" }, reason: {} };

export const modes = {
  enforce: { word: "Enforce", verb: "Enforce", effect: "It will refuse the clients that it objects to, by the settings in force." },
  log_only: { word: "Log only", verb: "Switch to log only", effect: "It will serve everyone, and count whom it would refuse." },
  off: { word: "Off", verb: "Switch off", effect: "It will serve everyone, and judge nothing." },
};

// Adds to a message of success what still stands in the override's way.
export const outcomeOf = (override, success) => (override.message ? `${success} ${sentence(override.message)}` : success);

// Whose rate an override sets, if it is not the whole policy's.
export const confinedTo = ({ tier, key, label }) => (tier ? `for the tier ${visible(tier)}` : key && `for ${label ? visible(label) : shortKey(key)}`);

export const subjectOf = (o) => [o.verb, shortKey(o.target ?? o.policy ?? o.id), o.target && o.policy && `in ${o.policy}`, confinedTo(o)].filter(Boolean).join(" ");

export function confirmMode(policy, mode, { kind, sites, counts }) {
  const trial = counts?.["15m"].would_block;
  const opens = mode !== "enforce" && kind.endsWith("_acl");
  confirmChange({
    title: `${modes[mode].verb}: ${policy}?`,
    text: [
      modes[mode].effect,
      opens && "It is an access list, so what it protects will be open to anyone.",
      mode === "enforce" && trial > 0 && `It would have refused ${plural(trial, "request")} in the last 15 minutes.`,
      sites && `It guards ${firstOf(sites, 3)}.`,
    ].filter(Boolean).join(" "),
    verb: modes[mode].verb,
    dangerous: opens,
    fields: overrideFields,
    act: async ({ duration, reason }) =>
      outcomeOf(await post("mode", { policy, mode, for: duration, reason }), `${policy} is now in mode ${mode}.`),
  });
}

// `request` has a target, and may have a key that goes with it, or one policy.
export function confirmReset(request, text) {
  const name = shortKey(request.target);
  confirmChange({
    title: `Reset ${name}${request.key ? " and its key" : ""}${request.policy ? ` in ${request.policy}` : ""}?`,
    text: text ?? `This clears the client's counts and bans in ${request.policy ?? "every policy"}. Access lists and deny checks still apply.`,
    verb: "Reset",
    fields: { reason: {} },
    async act({ reason }) {
      const { cleared, unbanned, notes = [] } = await post("reset", { ...request, reason });
      return [
        cleared.length > 0 ? `Reset ${name} in ${firstOf(cleared, 3)}.` : !unbanned && `No policy held counts for ${name}.`,
        unbanned > 0 && `Lifted ${plural(unbanned, "ban")}.`,
        ...notes.slice(0, 2).map(sentence),
      ].filter(Boolean).join(" ");
    },
  });
}

// Without a policy, the exemption holds in every limiter.
export function confirmExempt(client, policy) {
  confirmChange({
    title: `Exempt ${shortKey(client)}${policy ? ` from ${policy}` : ""}?`,
    text: `This lifts ${policy ? "that one limit" : "every limit, on every site,"} for the client. Access lists, deny checks and an operator's ban still apply.`,
    verb: "Exempt",
    fields: { duration: { value: "1h", required: true }, reason: {}, target: { value: client, required: true, label: "Address, network or key" } },
    async act({ target, duration, reason }) {
      const exemption = await post("exempt", { target, policy, for: duration, reason });
      return outcomeOf(exemption, `Exempted ${shortKey(exemption.target)} for ${duration}.`);
    },
  });
}

export function confirmBan(address) {
  confirmChange({
    title: address ? `Ban ${address}?` : "Ban an address",
    text: "Every policy refuses a banned client, even one that only logs, until the ban ends or you remove it.",
    verb: "Ban",
    dangerous: true,
    fields: {
      target: { value: address, required: true, placeholder: "198.51.100.0/24", label: "Address or network" },
      duration: { value: "1h", required: true },
      reason: { required: true },
    },
    async act({ target, duration, reason }) {
      const ban = await post("ban", { target, for: duration, reason });
      return outcomeOf(ban, `Banned ${ban.target} for ${duration}.`);
    },
  });
}

const removeOverride = (id, reason) => remove(`overrides/${encodeURIComponent(id)}`, { reason });

function confirmUnban(client) {
  confirmChange({
    title: `Lift every ban of ${client}?`,
    text: "CrowdSec keeps its decision, and an override spares the client from it until it ends. The client's other bans are lifted too.",
    verb: "Lift",
    fields: { reason: {} },
    async act({ reason }) {
      const { total, notes = [] } = await post("unban", { target: client, reason });
      return [total > 0 ? `Lifted ${plural(total, "ban")} of ${client}.` : `No ban of ${client} was lifted.`, ...notes.slice(0, 2).map(sentence)].join(" ");
    },
  });
}

// A ban is a limiter's, an operator's override, or a decision of CrowdSec's.
export function confirmLifting({ client, policy, override, decision }) {
  if (decision) return confirmUnban(client);
  confirmChange({
    title: `Lift the ban of ${shortKey(client)}?`,
    text: override ? "This removes the override, for every address that it bans."
      : `${policy} forgets the client's offences and counts. The bans of other policies stay.`,
    verb: "Lift",
    fields: { reason: {} },
    async act({ reason }) {
      const { pending, message, unbanned = 1 } = await (override ? removeOverride(override, reason) : post("reset", { target: client, policy, reason }))
        .catch((error) => (override && error.status === 404 ? { unbanned: 0 } : Promise.reject(error)));
      if (unbanned === 0) return `The ban of ${shortKey(client)} had already ended or been lifted.`;
      return `Lifted the ban of ${shortKey(client)}.${pending || message ? " It is done on this node, but not yet saved or shared." : ""}`;
    },
  });
}

export function confirmRemoval(override) {
  confirmChange({
    title: `Remove the override “${subjectOf(override)}”?`,
    text: "The config, and any other overrides, apply again at once.",
    verb: "Remove",
    dangerous: true,
    fields: { reason: {} },
    act: async ({ reason }) => outcomeOf(await removeOverride(override.id, reason), "Removed the override."),
  });
}
