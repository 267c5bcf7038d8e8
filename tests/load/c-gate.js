// Below its activation gate, each replica admits a domain's whole limit. Past it, they share the limit.
import { check, exactly, expecting, paced, REPLICAS, round } from "./calls.js";

export const options = expecting(paced, {
  "admitted{of:quiet}": exactly(50 * REPLICAS),
  "gated{of:busy}": exactly(20 * REPLICAS),
  "admitted{of:busy}": exactly(100),
});

export default function () {
  round((replica) => {
    check(replica, "quiet", {});
    check(replica, "busy", {});
  });
}
