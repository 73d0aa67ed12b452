const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const timed = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

export const number = (value: number) => whole.format(value);

export const compact = (value: number) => short.format(value);

export const plural = (count: number, noun: string) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const capital = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

export const moment = (time: string | number) => dated.format(new Date(time));

export const timeOfDay = (milliseconds: number) => timed.format(milliseconds);

/** The start of a job's id is a timestamp, which its neighbours share. */
export const shortId = (id: string) => id.slice(-8);

/** `Date` drops the microseconds, without which a quick job would take no time. */
const epoch = (time: string) => Date.parse(time.replace(/\.\d+/, "")) / 1000 + Number(/\.\d+/.exec(time)?.[0] ?? 0);

export const secondsBetween = (from: string, to: string) => epoch(to) - epoch(from);

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
] as const;

function inLargestUnit(seconds: number): [number, string] {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? ["s", 1];
  return [seconds / size, unit];
}

export function duration(seconds: number): string {
  const [amount, unit] = seconds < 1 ? [Math.max(seconds, 0) * 1000, "ms"] : inLargestUnit(seconds);
  return `${number(amount < 10 ? amount : Math.round(amount))} ${unit}`;
}

/** Coarser than `duration`, for a figure that is redrawn as time passes. */
export function age(seconds: number): string {
  const [amount, unit] = inLargestUnit(Math.max(seconds, 0));
  // Whole hours or days alone would be out by up to a half: 1 h 59 min is not "1 h".
  const fine = (unit === "h" || unit === "d") && amount < 10;
  return `${number(fine ? amount : Math.floor(amount))} ${unit}`;
}

export function relative(secondsAgo: number): string {
  if (Math.abs(secondsAgo) < 2) return "just now";
  return secondsAgo > 0 ? `${age(secondsAgo)} ago` : `in ${age(-secondsAgo)}`;
}
