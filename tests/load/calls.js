// What the scenarios share. `run` gives them the replicas and the length of the run.
import { sleep } from "k6";
import { Counter } from "k6/metrics";
import grpc from "k6/net/grpc";

export const SECONDS = Number(__ENV.SECONDS_EACH);
const ADDRESSES = __ENV.REPLICAS.split(",");
export const REPLICAS = ADDRESSES.length;

const CALLERS = 4;
/** Enough for 400 calls, which is more than any scenario's limits admit. */
const ROUNDS = Math.max(50, SECONDS * 25);

const clients = ADDRESSES.map(() => new grpc.Client());
const connected = new Set();
const counts = Object.fromEntries(
  ["admitted", "denied", "degraded", "gated", "errors"].map((name) => [name, new Counter(name)]),
);

/** Makes one call, and counts its answer under the tag `of`. */
export function check(replica, domain, attributes, of = domain) {
  let reply;
  try {
    if (!connected.has(replica)) {
      clients[replica].connect(ADDRESSES[replica], { plaintext: true, reflect: true });
      connected.add(replica);
    }
    reply = clients[replica].invoke("quotaline.v1.RateLimiterService/CheckLimit", { domain, attributes });
  } finally {
    counts.errors.add(reply?.status !== grpc.StatusOK);
  }
  const answer = reply.message;
  counts[answer.allowed ? "admitted" : "denied"].add(1, { of });
  if (answer.degraded) counts.degraded.add(1, { of });
  if (answer.gated) counts.gated.add(1, { of });
  return answer;
}

/** Calls `ask` with each replica, then rests so that all rounds together fill the run. */
export function round(ask) {
  for (let replica = 0; replica < REPLICAS; replica++) ask(replica);
  sleep(SECONDS / ROUNDS);
}

/** A set number of rounds, however slow the machine. */
export const paced = { executor: "per-vu-iterations", vus: CALLERS, iterations: ROUNDS, maxDuration: "1h" };

/** No call may fail or be degraded, unless `thresholds` say otherwise. */
export function expecting(calls, thresholds) {
  return { scenarios: { calls }, thresholds: { errors: exactly(0), degraded: exactly(0), ...thresholds } };
}

export function exactly(count) {
  return [`count==${count}`];
}
