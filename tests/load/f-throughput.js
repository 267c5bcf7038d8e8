// As many calls as k6 can make, on one shared counter with room for all. k6 is the slower side by far:
// docs/performance.md has the server's own figures.
import { check, exactly, expecting, REPLICAS, SECONDS } from "./calls.js";

export const options = expecting(
  { executor: "constant-vus", vus: 32, duration: `${SECONDS}s` },
  { admitted: ["count>0"], denied: exactly(0) },
);

export default function () {
  check(__VU % REPLICAS, "throughput", {});
}
