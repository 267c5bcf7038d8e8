//! Quotaline in the place of envoyproxy/ratelimit: its rules, and the `ratelimit` program.

mod deployment;
mod recorded;
mod rig;
mod rules;
mod statistics;
mod token_budget;
