// A local limit of 100 holds on each replica by itself.
import { check, exactly, expecting, paced, round } from "./calls.js";

export const options = expecting(paced, {
  "admitted{of:replica-0}": exactly(100),
  "admitted{of:replica-1}": exactly(100),
});

export default function () {
  round((replica) => check(replica, "instance", {}, `replica-${replica}`));
}
