//! A flash-sale server that never oversells.
//!
//! One purchase passes through four files:
//!
//! 1. `http/buy.rs` reads the request.
//! 2. `strategy/batched/seller.rs` queues it with the item's other buyers, and holds the item's lock.
//! 3. `rules.rs` decides who gets a unit.
//! 4. `store/sales.rs` stores the decision with `store/lua/commit.lua`, unless the item has changed.

pub mod cli;
mod error;
mod http;
mod item;
mod limits;
mod metrics;
mod notify;
mod order;
mod purchase;
mod rules;
mod store;
mod strategy;

pub use self::strategy::Strategy;
