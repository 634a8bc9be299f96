// Words numbers, times and messages for people.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const share = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 });

export const count = (n) => whole.format(n);

export const short = (n) => compact.format(n);

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function percent(part, total) {
  const fraction = total ? part / total : 0;
  return fraction > 0 && fraction < 0.001 ? "<0.1%" : share.format(fraction);
}

export function span(seconds) {
  for (const [size, unit] of [[86400, "day"], [3600, "hour"], [60, "minute"]]) {
    if (seconds >= 1.5 * size) return plural(Math.round(seconds / size), unit);
  }
  return plural(Math.max(Math.ceil(seconds), 1), "second");
}

// Both times are the server's, whose clock may differ from the browser's.
export const between = (from, to) => span((new Date(to) - new Date(from)) / 1000);

export const clock = (time) => new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export const sentence = (text) => text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/[^.?]$/, "$&.");

// Spells out control and direction characters, with which a client could hide or reorder text.
export const visible = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export const isLimit = (rate) => parseInt(rate, 10) > 0;

export const limit = ({ rate, burst }) => (isLimit(rate) ? `${rate}${burst ? `, burst ${burst}` : ""}` : "no rate limit");
