// What the server last said of itself, and the rates that follow from its counts.

import { call } from "./api.js";
import { seconds } from "./format.js";

export const WINDOW_SECONDS = 120;

/** Calls a second, up to `time`, which is the server's uptime. @typedef {Required<Counts> & { time: number }} Point */
/** @typedef {{ counts: Counts, time: number, points: Point[] }} Series */

/** @param {...string} names None for all calls, or a domain and a policy. */
export const seriesKey = (...names) => JSON.stringify(names);

export class Live extends EventTarget {
  /** @type {Map<string, Series>} */
  #series = new Map();
  /** When the count of degraded calls last grew. */
  #degradedAt = Number.NEGATIVE_INFINITY;

  /** @param {Access} access @param {Activity} activity */
  constructor(access, activity) {
    super();
    this.access = access;
    this.activity = activity;
    this.#record();
  }

  static async connect() {
    return new Live(await call("GetAccess"), await call("GetActivity"));
  }

  async poll() {
    const [access, activity] = await Promise.all([call("GetAccess"), call("GetActivity")]);
    // Counts from before a restart, or from another replica behind the same address, do not compare.
    if (activity.start_time !== this.activity.start_time) {
      this.#series.clear();
      this.#degradedAt = Number.NEGATIVE_INFINITY;
    } else if (sum(activity, "degraded") > sum(this.activity, "degraded")) {
      this.#degradedAt = seconds(activity.uptime);
    }
    this.access = access;
    this.activity = activity;
    this.#record();
    this.dispatchEvent(new Event("change"));
  }

  /** Runs `show` now, and after each poll until `signal` aborts. @param {AbortSignal} signal @param {() => void} show */
  watch(signal, show) {
    this.addEventListener("change", show, { signal });
    show();
  }

  /** @param {string} key */
  points(key) {
    return this.#series.get(key)?.points ?? [];
  }

  /** @param {string} name */
  domain(name) {
    return this.activity.domains.find((domain) => domain.name === name);
  }

  get wasLatelyDegraded() {
    return seconds(this.activity.uptime) - this.#degradedAt < 10;
  }

  /** Why this user cannot save a policy here. Empty if they can. */
  get readOnlyReason() {
    const { name, role, read_only_reason } = this.access;
    return role === "admin" ? read_only_reason : `the token “${name}” has the role ${role}`;
  }

  #record() {
    const { activity } = this;
    const [before, time] = [this.#series, seconds(activity.uptime)];
    this.#series = new Map();
    /** @param {string} key @param {Counts} counts */
    const add = (key, counts) => this.#series.set(key, extend(before.get(key), counts, time));
    add(seriesKey(), { allowed: sum(activity, "allowed"), denied: sum(activity, "denied") });
    for (const domain of activity.domains) {
      for (const policy of domain.policies) add(seriesKey(domain.name, policy.name), policy);
    }
  }
}

/** @param {Activity} activity @param {"allowed" | "denied" | "degraded"} count */
export const sum = (activity, count) => activity.domains.reduce((all, domain) => all + domain[count], 0);

/** @param {Series | undefined} series @param {Counts} counts @param {number} time @returns {Series} */
function extend(series, counts, time) {
  if (!series) return { counts, time, points: [] };
  if (time <= series.time) return series;
  /** A count falls when its policy is removed and added again. @param {keyof Counts} count */
  const rate = (count) =>
    Math.max(0, (counts[count] ?? 0) - (series.counts[count] ?? 0)) / (time - series.time);
  const point = {
    time,
    allowed: rate("allowed"),
    denied: rate("denied"),
    shadow_denied: rate("shadow_denied"),
  };
  return { counts, time, points: [...series.points.filter((it) => it.time >= time - WINDOW_SECONDS), point] };
}
