// Valkey is killed, and comes back. No call fails, a spent limit stays spent, each replica bounds a new
// caller by itself, and afterwards the limit is shared again.
import { fail, sleep } from "k6";
import { check, exactly, expecting, REPLICAS, SECONDS } from "./calls.js";

const LIMIT = 100;
const CALLS = LIMIT * 1.5;

export const options = expecting(
  { executor: "shared-iterations", maxDuration: "1h" },
  {
    degraded: ["count>0"],
    "admitted{of:before}": exactly(LIMIT),
    "admitted{of:during}": exactly(LIMIT * REPLICAS),
    "admitted{of:after}": exactly(LIMIT),
    "degraded{of:after}": exactly(0),
  },
);

/** A third of the run. */
function phase(users) {
  for (let call = 0; call < CALLS; call++) {
    for (let replica = 0; replica < REPLICAS; replica++) {
      for (const user of users) check(replica, "shared", { user }, user);
    }
    sleep(SECONDS / 3 / CALLS);
  }
}

/** `run` follows the console, and does what it says. */
function order(action, degraded) {
  console.log(`${action} valkey`);
  const deadline = Date.now() + 60_000;
  for (let replica = 0; replica < REPLICAS; replica++) {
    while (check(replica, "shared", { user: `probe-${Math.random()}` }, "probe").degraded !== degraded) {
      if (Date.now() > deadline) fail(`the answers did not change after "${action} valkey"`);
      sleep(0.05);
    }
  }
}

export default function () {
  phase(["before"]);
  order("kill", true);
  phase(["before", "during"]);
  order("start", false);
  phase(["before", "during", "after"]);
}
