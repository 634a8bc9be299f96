// Words numbers, times and messages for people.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const share = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 });

export const count = (n) => whole.format(n);

export const short = (n) => compact.format(n);

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function percent(part, total) {
  const fraction = total ? part / total : 0;
  if (fraction > 0.999 && fraction < 1) return ">99.9%";
  return fraction > 0 && fraction < 0.001 ? "<0.1%" : share.format(fraction);
}

export function span(seconds) {
  for (const [size, unit] of [[86400, "day"], [3600, "hour"], [60, "minute"]]) {
    if (seconds >= 1.5 * size) return plural(Math.round(seconds / size), unit);
  }
  return plural(Math.max(Math.ceil(seconds), 1), "second");
}

// Both times are the server's, whose clock may differ from the browser's.
export const secondsBetween = (from, to) => (new Date(to) - new Date(from)) / 1000;

export const between = (from, to) => span(secondsBetween(from, to));

export const clock = (time) => new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export const clockToSecond = (time) => new Date(time).toLocaleTimeString([], { timeStyle: "medium", hourCycle: "h23" });

// A time of day alone would be taken for today's.
export function moment(time, now) {
  const day = (date) => new Date(date).toLocaleDateString([], { dateStyle: "medium" });
  return day(time) === day(now) ? clock(time) : `${day(time)} ${clock(time)}`;
}

export const firstOf = (names, most) => names.slice(0, most).join(", ") + (names.length > most ? ` and ${count(names.length - most)} more` : "");

export const isHashed = (client) => /^key:[0-9a-f]{30}/.test(client);

export const shortKey = (client) => (isHashed(client) ? `${client.slice(0, 16)}…` : visible(client));

export const sentence = (text) => text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/[^.?]$/, "$&.");

// Spells out control and direction characters, with which a client could hide or reorder text.
export const visible = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export const isLimit = (rate) => parseInt(rate, 10) > 0;

export const limit = ({ rate, burst }) => (isLimit(rate) ? `${rate}${burst ? `, burst ${burst}` : ""}` : "no rate limit");

export const proofText = (proof) => ({ ranges: "verified by ranges", dns: "verified by DNS" })[proof] ?? proof;

export const crawlerText = ({ name, category, proof }) => `${name} (${category}, ${proofText(proof)})`;
