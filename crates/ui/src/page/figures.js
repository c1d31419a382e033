// Amounts and times as text.

export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 3 });

/** As the commands write it: a short whole number such as 2050Gi is not rounded to a larger unit. */
export function figure(resource, amount) {
  if (!/^(memory|ephemeral-storage|hugepages-.*)$/.test(resource) || amount < 1024) return count(amount);
  const wouldRound = (value) => value < 100_000 && Number.isInteger(value) && value % 256 !== 0;
  let [value, unit] = [amount / 1024, 0];
  while (value >= 1024 && unit < 5 && !wouldRound(value)) [value, unit] = [value / 1024, unit + 1];
  return `${+value.toFixed(2)}${"KMGTPE"[unit]}i`;
}

/** Devices first, since they are what is scarce. */
export const byScarcity = (a, b) => b.includes("/") - a.includes("/") || a.localeCompare(b);
/** Only one resource loses its domain, so that no two look alike. */
export const short = (resource) => (resource === "nvidia.com/gpu" ? "gpu" : resource);

export function amounts(list) {
  const resources = Object.keys(list).sort(byScarcity);
  return resources.map((resource) => `${figure(resource, list[resource])}\u00a0${short(resource)}`).join(", ");
}

export function duration(seconds) {
  const [s, m, hours] = [1, 60, 3600].map((unit) => Math.floor(Math.max(seconds, 0) / unit));
  if (m < 1) return `${s}s`;
  if (hours < 1) return m < 10 && s % 60 ? `${m}m ${s % 60}s` : `${m}m`;
  if (hours < 48) return m % 60 ? `${hours}h ${m % 60}m` : `${hours}h`;
  return `${Math.floor(hours / 24)}d`;
}

export const since = (time) => duration((Date.now() - Date.parse(time)) / 1000);

/** In the browser's time zone, with the date unless that is today's. */
export function clock(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString("en", { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}
