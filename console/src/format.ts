// Numbers and times in words. Times are Unix seconds, and are shown in the browser's zone.
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const whole = new Intl.NumberFormat("en");
const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" } as const;
const clockFormat = new Intl.DateTimeFormat("en", { ...TIME, fractionalSecondDigits: 3 });
const dayFormat = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const momentFormat = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", ...TIME });

export const NONE = "–";

export const count = (value: number) => (value < 100_000 ? whole : compact).format(value);
export const plural = (value: number, noun: string) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clock = (time: number) => clockFormat.format(time * 1000);
export const day = (time: number) => dayFormat.format(time * 1000);
export const moment = (time: number) => momentFormat.format(time * 1000);

export function percent(part: number, all: number): string {
  const value = (100 * part) / (all || 1);
  return value > 0 && value < 0.1 ? "<0.1%" : `${Number(value.toFixed(1))}%`;
}

export function duration(seconds: number | null): string {
  if (seconds === null) return NONE;
  const [amount, unit] =
    seconds < 1
      ? [seconds * 1000, "ms"]
      : seconds < 120
        ? [seconds, "s"]
        : seconds < 7200
          ? [seconds / 60, "min"]
          : [seconds / 3600, "h"];
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${unit}`;
}

/** The bound of a histogram's bucket. */
export function latency(bound: number | null): string {
  return bound === null ? NONE : bound > 60 ? ">60 s" : `<${duration(bound)}`;
}

export function relative(time: number, now = Date.now() / 1000): string {
  const apart = Math.abs(now - time);
  if (apart < 2) return "now";
  const [size, unit] =
    apart < 60 ? [1, "s"] : apart < 3600 ? [60, "min"] : apart < 172_800 ? [3600, "h"] : [86_400, "d"];
  const span = `${Math.floor(apart / size)} ${unit}`;
  return time < now ? `${span} ago` : `in ${span}`;
}

export function bytes(size: number): string {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 4);
  return `${Number((size / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const capitalized = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);
