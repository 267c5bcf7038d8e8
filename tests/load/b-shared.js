// A shared limit of 100 for each user holds across the replicas.
import { check, exactly, expecting, paced, round } from "./calls.js";

export const options = expecting(paced, {
  "admitted{of:ann}": exactly(100),
  "admitted{of:bob}": exactly(100),
});

export default function () {
  round((replica) => {
    for (const user of ["ann", "bob"]) check(replica, "shared", { user }, user);
  });
}
