// Numbers and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNITS = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];

export const number = (value) => (Math.abs(value) < 10 ? fine : whole).format(value);
export const compact = (value) => short.format(value);
export const percent = (share) => `${number(share * 100)}%`;
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(seconds) {
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? UNITS.at(-1);
  return plural(Math.round(seconds / size), unit);
}

export function ago(epochSeconds) {
  const seconds = Date.now() / 1000 - epochSeconds;
  return seconds < 60 ? "just now" : `${duration(seconds)} ago`;
}

export const clock = (epochSeconds) => new Date(epochSeconds * 1000).toLocaleTimeString("en-GB");
export const moment = (epochSeconds) =>
  new Date(epochSeconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
