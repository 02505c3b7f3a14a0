//! What the locks protect: two counters for each lock, which holders read and then write.
//!
//! They live in the load generator, out of reach of any fault. The unfenced one trusts the lock.
//! The fenced one refuses a token older than any that it has seen, on a read as well as a write:
//! otherwise A could read, B read, A write and B write, all in token order, and lose A's update.

use parking_lot::Mutex;

use super::history::Hold;
use crate::run::Clock;

pub(super) struct Counters(Vec<Mutex<Pair>>);

#[derive(Default)]
struct Pair {
    unfenced: u64,
    fenced: u64,
    newest_token: u64,
}

impl Counters {
    pub fn new(last_lock: u32) -> Self {
        Self((0..=last_lock).map(|_| Mutex::default()).collect())
    }

    pub fn read(&self, hold: &mut Hold) {
        let mut pair = self.0[hold.lock as usize].lock();
        hold.unfenced_read = pair.unfenced;
        hold.fenced_read = pair.admits(hold.token).then_some(pair.fenced);
    }

    pub fn write(&self, hold: &mut Hold, clock: Clock) {
        let mut pair = self.0[hold.lock as usize].lock();
        hold.wrote_us = Some(clock.now());
        pair.unfenced = hold.unfenced_read + 1;
        if let Some(read) = hold.fenced_read.filter(|_| pair.admits(hold.token)) {
            pair.fenced = read + 1;
            hold.fenced_accepted = true;
        }
    }
}

impl Pair {
    fn admits(&mut self, token: Option<u64>) -> bool {
        let Some(token) = token else { return false };
        self.newest_token = self.newest_token.max(token);
        token == self.newest_token
    }
}
