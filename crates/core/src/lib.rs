//! Limits, counters and verdicts of the Quotaline rate limiter, as pure arithmetic.
