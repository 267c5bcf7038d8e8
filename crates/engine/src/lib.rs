//! Counter table, leases, batching and Valkey store of the Quotaline rate limiter.
