//! Orders and their ids.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

/// A random id that names a batch, and then the version that the batch leaves.
///
/// A counter would not do: after a failover it goes back, and gives the same numbers again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Nonce([u8; 24]);

/// An order is a line of a batch, so its id is known before the batch is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OrderId {
    pub batch: Nonce,
    pub line: u32,
}

/// The order that an idempotency key was first used for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Earlier {
    pub order: OrderId,
    pub quantity: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Order {
    #[schema(value_type = String)]
    pub order: OrderId,
    pub buyer: String,
    pub quantity: u64,
    /// When it was stored, by Redis's clock.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub cancelled: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("not an id that this server gave")]
pub struct BadId;

impl Nonce {
    pub fn random() -> Self {
        let bits: u128 = rand::random();
        Self(std::array::from_fn(|digit| b"0123456789abcdef"[(bits >> (4 * digit)) as usize & 15]))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("a nonce is made of hexadecimal digits")
    }
}

impl FromStr for Nonce {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let digits: [u8; 24] = text.as_bytes().try_into().map_err(|_| BadId)?;
        digits.iter().all(u8::is_ascii_hexdigit).then_some(Self(digits)).ok_or(BadId)
    }
}

impl fmt::Display for OrderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.batch.as_str(), self.line)
    }
}

impl FromStr for OrderId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let (batch, line) = text.split_once('-').ok_or(BadId)?;
        Ok(Self { batch: batch.parse()?, line: line.parse().map_err(|_| BadId)? })
    }
}

impl fmt::Display for Earlier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.order, self.quantity)
    }
}

impl FromStr for Earlier {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let (order, quantity) = text.split_once(' ').ok_or(BadId)?;
        Ok(Self { order: order.parse()?, quantity: quantity.parse().map_err(|_| BadId)? })
    }
}

impl Serialize for OrderId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
