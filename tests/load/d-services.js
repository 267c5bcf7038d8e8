// Two services have limits of their own, and every other gets the default.
import { check, exactly, expecting, paced, round } from "./calls.js";

const LIMITS = { search: 80, billing: 10, mail: 30, maps: 30 };

export const options = expecting(
  paced,
  Object.fromEntries(Object.entries(LIMITS).map(([name, limit]) => [`admitted{of:${name}}`, exactly(limit)])),
);

export default function () {
  round((replica) => {
    for (const service of Object.keys(LIMITS)) check(replica, "services", { service }, service);
  });
}
