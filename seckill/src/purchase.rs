//! What a buyer asks for, and what they are told.

use crate::error::{Error, Result};
use crate::limits;
use crate::order::{Earlier, Nonce, OrderId};

#[derive(Debug, Clone)]
pub struct Purchase {
    pub buyer: String,
    pub quantity: u64,
    /// The idempotency key, which is scoped to the item and the buyer.
    pub key: Option<String>,
    pub anonymous: bool,
}

/// The rules' answer to a purchase. Only `Sold` changes anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Sold(OrderId),
    /// An earlier request with the same key made this order.
    Replayed(OrderId),
    SoldOut,
    LimitReached,
    NotOpen,
    Closed,
    KeyReused,
    NeedsBuyer,
}

/// An outcome, or why there is none.
pub type Answer = Result<Outcome, Error>;

impl Purchase {
    pub fn new(buyer: String, quantity: u64, key: Option<String>) -> Result<Self> {
        limits::id("buyer", &buyer)?;
        limits::number("quantity", quantity, limits::QUANTITY)?;
        Ok(Self { buyer, quantity, key, anonymous: false })
    }

    /// One unit, for a buyer who has never been seen.
    pub fn anonymous() -> Self {
        let buyer = Nonce::random().as_str().to_owned();
        Self { buyer, quantity: 1, key: None, anonymous: true }
    }
}

impl Outcome {
    /// The answer to a request for `quantity` whose key has been used before.
    pub fn of_retry(earlier: Earlier, quantity: u64) -> Self {
        if earlier.quantity == quantity { Self::Replayed(earlier.order) } else { Self::KeyReused }
    }

    pub fn order(self) -> Option<OrderId> {
        match self {
            Self::Sold(order) | Self::Replayed(order) => Some(order),
            _ => None,
        }
    }
}
