//! Where everything is kept.
//!
//! | Key | Type | Holds |
//! |---|---|---|
//! | `seckill:{P}:item:NAME` | hash | Terms, stock and version; buyers, keys and receipts |
//! | `seckill:{P}:orders:NAME` | stream | One entry for each batch of orders |
//! | `seckill:{P}:items` | set | The partition's item names |
//! | `seckill:{P}:outbox` | stream | One ticket for each item that has unannounced orders |
//! | `seckill:{P}:due` | sorted set | Events being delivered, by the time of their next try |
//! | `seckill:{P}:replicas` | hash | The most replicas that this master has had |
//!
//! `{P}` is the hash tag of the item's partition. It comes first and the name comes last, so a
//! name needs no escaping: whatever it holds, it cannot choose the slot or reach another key.

use baton_common::redis::slot_tag;

use crate::order::{Nonce, OrderId};

const PARTITIONS: u16 = 32;
const SLOTS_APART: u16 = 16_384 / PARTITIONS;

/// A group of items in one cluster slot, whose writes can share a round trip and a `WAIT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Partition(u16);

/// The keys that one item's scripts touch.
pub struct ItemKeys {
    pub name: String,
    pub state: String,
    pub orders: String,
    pub outbox: String,
    pub(super) partition: Partition,
}

impl Partition {
    pub const FIRST: Self = Self(0);

    pub fn all() -> impl Iterator<Item = Self> {
        (0..PARTITIONS).map(Self)
    }

    pub fn of(name: &str) -> Self {
        Self(crc16::State::<crc16::XMODEM>::calculate(name.as_bytes()) % PARTITIONS)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn items(self) -> String {
        self.key("items", "")
    }

    pub fn outbox(self) -> String {
        self.key("outbox", "")
    }

    pub fn due(self) -> String {
        self.key("due", "")
    }

    pub fn replicas(self) -> String {
        self.key("replicas", "")
    }

    fn key(self, kind: &str, name: &str) -> String {
        ["seckill:", slot_tag(self.0 * SLOTS_APART + SLOTS_APART / 2), ":", kind, name].concat()
    }
}

impl ItemKeys {
    /// `home` is the partition whose outbox the item uses: off a cluster, all share one.
    pub(super) fn new(name: &str, partition: Partition, home: Partition) -> Self {
        Self {
            name: name.to_owned(),
            state: partition.key("item:", name),
            orders: partition.key("orders:", name),
            outbox: home.outbox(),
            partition,
        }
    }

    /// Where the articles keep the stock.
    pub fn textbook_stock(&self) -> String {
        format!("stock:{}", self.name)
    }
}

/// Holds the units that a buyer has.
pub fn buyer_field(buyer: &str) -> String {
    ["buyer:", buyer].concat()
}

/// Holds the order that a key made. The length keeps buyer `ab`, key `c` apart from `a`, `bc`.
pub fn key_field(buyer: &str, key: &str) -> String {
    ["key:", itoa::Buffer::new().format(buyer.len()), ":", buyer, ":", key].concat()
}

/// Holds the id of a batch's entry in the stream of orders, and so proves that it was stored.
pub fn receipt_field(batch: Nonce) -> String {
    ["receipt:", batch.as_str()].concat()
}

pub fn cancelled_field(order: OrderId) -> String {
    format!("cancelled:{order}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_items_stay_where_format_one_put_them() {
        let keys = ItemKeys::new("item1", Partition::of("item1"), Partition::FIRST);
        assert_eq!(
            [keys.state, keys.outbox],
            ["seckill:{2731}:item:item1", "seckill:{2464}:outbox"]
        );
    }
}
