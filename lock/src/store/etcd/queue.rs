//! The contenders for one name: read once, then kept up to date from a watch.

use etcd_client::{Event, EventType, KeyValue};

#[derive(Default)]
pub struct Queue {
    /// Each key with its create revision, oldest first.
    keys: Vec<(i64, Vec<u8>)>,
    read_at: i64,
}

/// Where one key is in the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rank {
    First { token: u64, wanted: bool },
    Behind,
    Missing,
}

impl Queue {
    pub fn new(keys: &[KeyValue], read_at: i64) -> Self {
        let mut keys: Vec<_> = keys.iter().map(entry).collect();
        keys.sort_unstable();
        Self { keys, read_at }
    }

    pub fn apply(&mut self, event: &Event) {
        let Some(key) = event.kv().filter(|key| key.mod_revision() > self.read_at) else { return };
        match event.event_type() {
            EventType::Put if key.version() == 1 => self.keys.push(entry(key)),
            EventType::Put => {}
            EventType::Delete => self.keys.retain(|(_, other)| other != key.key()),
        }
    }

    pub fn rank(&self, key: &str) -> Rank {
        match self.keys.iter().position(|(_, other)| other == key.as_bytes()) {
            Some(0) => {
                Rank::First { token: self.keys[0].0.cast_unsigned(), wanted: self.keys.len() > 1 }
            }
            Some(_) => Rank::Behind,
            None => Rank::Missing,
        }
    }
}

fn entry(key: &KeyValue) -> (i64, Vec<u8>) {
    (key.create_revision(), key.key().to_vec())
}
