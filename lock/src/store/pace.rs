//! When a batch may leave before the last is back.
//!
//! Waiting for the batch in flight makes the next one larger, and costs up to a round trip. That is
//! a bargain on a store that is near, and doubles the latency of one that is far.

use std::time::Duration;

use tokio::time::Instant;

const MOST_IN_FLIGHT: usize = 8;
/// How much longer than two round trips a batch may take before its connection is suspect.
const GRACE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Pace {
    /// When each batch in flight was sent, oldest first.
    in_flight: Vec<Instant>,
    quickest_trip: Option<Duration>,
}

impl Pace {
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn is_farther_than(&self, trip: Duration) -> bool {
        self.quickest_trip > Some(trip)
    }

    /// None follows an overdue batch: it would hang too, and its timeout would delay the retries.
    pub fn has_room(&self) -> bool {
        let patience = 2 * self.quickest_trip.unwrap_or_default() + GRACE;
        self.in_flight.len() < MOST_IN_FLIGHT
            && self.in_flight.first().is_none_or(|oldest| oldest.elapsed() < patience)
    }

    /// Gives the time to pass to [`land`](Self::land).
    pub fn take_off(&mut self) -> Instant {
        *self.in_flight.push_mut(Instant::now())
    }

    pub fn land(&mut self, sent: Instant, was_answered: bool) {
        if let Some(at) = self.in_flight.iter().position(|other| *other == sent) {
            self.in_flight.remove(at);
        }
        if was_answered {
            let trip = sent.elapsed();
            self.quickest_trip = Some(trip.min(self.quickest_trip.unwrap_or(trip)));
        }
    }
}

#[cfg(test)]
impl Pace {
    pub fn with_trip(trip: Duration) -> Self {
        Self { in_flight: Vec::new(), quickest_trip: Some(trip) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn batches_overlap_up_to_a_bound_and_not_behind_one_that_is_overdue() {
        let (mut pace, trip) = (Pace::default(), Duration::from_millis(50));
        let first = pace.take_off();
        tokio::time::advance(trip).await;
        pace.land(first, true);
        assert!(pace.is_idle() && pace.is_farther_than(trip / 2) && !pace.is_farther_than(trip));

        let sent = [(); MOST_IN_FLIGHT].map(|()| pace.take_off());
        assert!(!pace.has_room());
        pace.land(sent[0], false);
        assert!(pace.has_room() && pace.is_farther_than(trip / 2));
        tokio::time::advance(2 * trip + GRACE).await;
        assert!(!pace.has_room());
    }
}
