//! Quotaline in the place of envoyproxy/ratelimit: its rules, and the `ratelimit` program.

mod deployment;
mod gateway;
mod recorded;
mod rig;
mod rules;
mod statistics;
mod stores;
mod token_budget;
