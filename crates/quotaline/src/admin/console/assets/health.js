// How Valkey, the database and the counters in memory stand.

import { h, refresh } from "./dom.js";
import { moment, number } from "./format.js";
import { sum } from "./live.js";
import { badge, bar, card, facts, heading, notice, thisReplica } from "./widgets.js";

/** @import { Live } from "./live.js" */
/** @import { Tone, Visit } from "./widgets.js" */

/** The worst that is wrong, for the top of every page. @param {Live} live @returns {[string, Tone]} */
export function condition({ activity, access, wasLatelyDegraded }) {
  const { valkey } = activity.store;
  if (valkey?.shards_down) return ["Valkey is down", "bad"];
  if (access.database_problem) return ["The database is down", "bad"];
  if (wasLatelyDegraded) return ["Degraded answers", "warn"];
  return valkey?.evicts_keys ? ["Valkey may evict", "warn"] : ["Healthy", "good"];
}

/** @param {Visit} visit */
export function health({ live, signal }) {
  const cards = h("div", { class: "grid" });
  live.watch(signal, () =>
    refresh(cards, valkey(live.activity), database(live.access), memory(live.activity.store)),
  );
  const summary = `As this replica sees its stores. Counts are since its start, ${moment(live.activity.start_time)}.`;
  return [heading("Health", summary, thisReplica()), cards];
}

/** @param {Activity} activity */
function valkey(activity) {
  if (!activity.store.valkey) {
    const text = "This process does all the counting. With Valkey, replicas share their limits.";
    return card("Valkey", badge("Not used"), h("p", { class: "muted" }, text));
  }
  const { shards, shards_down, batches, failures, queued, write_backs, evicts_keys } = activity.store.valkey;
  const up = batches > 0 ? badge("Up", "good") : badge("Not asked yet");
  return card(
    "Valkey",
    shards_down > 0 ? badge(shards_down < shards ? "Partly down" : "Down", "bad") : up,
    shards_down > 0 &&
      notice("bad", "Answers are degraded.", "Each policy's on_store_failure decides until Valkey is back."),
    evicts_keys && notice("warn", "It may evict counters.", "Set its maxmemory-policy to noeviction."),
    facts([
      ["Shards up", `${shards - shards_down} of ${shards}`],
      ["Batches answered", number(batches)],
      ["Batches failed", number(failures)],
      ["Degraded answers", number(sum(activity, "degraded"))],
      ["Waiting to be sent", number(queued)],
      ["Waiting to be written back", number(write_backs)],
    ]),
  );
}

/** @param {Access} access */
function database({ database, database_problem, read_only_reason }) {
  const state = database_problem ? badge("Down", "bad") : badge("Up", "good");
  return card(
    "Database",
    database === "none" ? badge("Not used") : state,
    database_problem !== "" && notice("bad", "The last policies stay in force.", database_problem),
    read_only_reason !== "" && notice("warn", "Policies cannot be changed here:", `${read_only_reason}.`),
    database !== "none" &&
      facts([
        ["Kind", database === "sqlite" ? "SQLite" : "PostgreSQL"],
        ["Holds", "Run-time policies, the audit trail and violations"],
      ]),
  );
}

/** @param {StoreHealth} store */
function memory({ counters, max_counters, evicted, refused }) {
  const wasFull = evicted + refused > 0;
  return card(
    "Counters in memory",
    wasFull ? badge("Has been full", "warn") : badge("Has room", "good"),
    facts([
      ["In use", `${number(counters)} of ${number(max_counters)}`],
      ["Dropped while in use", number(evicted)],
      ["Refused for lack of room", number(refused)],
    ]),
    bar(counters, max_counters, "plain"),
  );
}
