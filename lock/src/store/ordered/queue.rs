//! The contenders for one name: read once, then kept up to date from a watch.

pub struct Queue {
    /// Each key after the number that orders it, oldest first.
    keys: Vec<(i64, Vec<u8>)>,
    read_at: i64,
}

/// A key that has come, with the number that orders it, or gone, with none.
pub struct Change {
    pub key: Vec<u8>,
    pub order: Option<i64>,
    pub revision: i64,
}

/// Where one key is in the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rank {
    First { order: i64, wanted: bool },
    Behind,
    Missing,
}

impl Queue {
    /// The queue as it was at a revision. Changes up to that are already in it.
    pub fn new(keys: impl IntoIterator<Item = (i64, Vec<u8>)>, read_at: i64) -> Self {
        let mut keys: Vec<_> = keys.into_iter().collect();
        keys.sort_unstable();
        Self { keys, read_at }
    }

    pub fn apply(&mut self, change: &Change) {
        if change.revision > self.read_at {
            self.keys.retain(|(_, key)| *key != change.key);
            if let Some(order) = change.order {
                let at = self.keys.partition_point(|(other, _)| *other <= order);
                self.keys.insert(at, (order, change.key.clone()));
            }
        }
    }

    pub fn rank(&self, key: &str) -> Rank {
        match self.keys.iter().position(|(_, other)| other == key.as_bytes()) {
            Some(0) => Rank::First { order: self.keys[0].0, wanted: self.keys.len() > 1 },
            Some(_) => Rank::Behind,
            None => Rank::Missing,
        }
    }
}
