//! Benchmarks of Quotaline beside a server that does nothing.
