//! The limits on what users send, and the checks that refuse what is past them.

use std::ops::RangeInclusive;

use crate::error::{Error, Result};

pub const BODY_BYTES: usize = 16 * 1024;
const ID_BYTES: usize = 256;
pub const QUANTITY: RangeInclusive<u64> = 1..=1_000_000;
pub const PAGE: RangeInclusive<u64> = 1..=10_000;
/// Well inside the 14 digits that Lua prints exactly.
pub const MOST_STOCK: u64 = 1_000_000_000_000;
/// A purchase adds up to four values to a script's `HSET`, and Lua unpacks fewer than 8,000.
pub const BATCH: usize = 1024;

/// Checks a buyer, an idempotency key or an item's name.
pub fn id(what: &str, id: &str) -> Result<()> {
    if (1..=ID_BYTES).contains(&id.len()) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{what} must be 1 to {ID_BYTES} bytes long, not {}", id.len())))
}

/// A name is also printed on terminals and in logs, so it is held to more than other ids.
pub fn item_name(name: &str) -> Result<()> {
    if name.contains(char::is_control) {
        return Err(Error::Invalid("an item's name cannot hold a control character".to_owned()));
    }
    id("an item's name", name)
}

pub fn number(what: &str, number: u64, allowed: RangeInclusive<u64>) -> Result<()> {
    if allowed.contains(&number) {
        return Ok(());
    }
    let (least, most) = allowed.into_inner();
    Err(Error::Invalid(format!("{what} must be from {least} to {most}, not {number}")))
}
