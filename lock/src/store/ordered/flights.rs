//! Sends a session's batches: one at a time, or several if the store is far.

use std::time::Duration;

use baton_common::batch::{Batches, Call};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::store::pace::Pace;

/// Below this, most of a round trip is the store's own work, which larger batches share.
const FAR: Duration = Duration::from_millis(1);

/// Serves requests, `most` to a batch, until every sender has gone.
///
/// A batch leaves alone if it has a request that `follows_another`, or if one before it has failed.
/// `send` is told of such a failure, and says whether its own batch was answered.
pub async fn fly<Request, Outcome, F: Future<Output = bool>>(
    mut requests: Batches<Request, Outcome>,
    most: usize,
    follows_another: impl Fn(&Request) -> bool,
    send: impl Fn(Vec<Call<Request, Outcome>>, bool) -> F,
) {
    let (mut pace, mut flights) = (Pace::default(), FuturesUnordered::new());
    let (mut next, mut has_failed) = (Vec::new(), false);
    loop {
        tokio::select! {
            biased;
            Some((sent, after_failure, was_answered)) = flights.next() => {
                pace.land(sent, was_answered);
                has_failed = if after_failure { !was_answered } else { has_failed || !was_answered };
            }
            Some(calls) = requests.next(most), if next.is_empty() => next = calls,
            else => return,
        }
        requests.fill(&mut next, most);
        // A place has one live call, so no batch touches a key twice. Nor is an empty one sent,
        // which would pass for a very quick round trip.
        next.retain(|call| !call.reply.caller_has_gone());
        let may_overlap = || {
            let keeps_order = has_failed || next.iter().any(|call| follows_another(&call.request));
            pace.is_farther_than(FAR) && pace.has_room() && !keeps_order
        };
        if !next.is_empty() && (pace.is_idle() || may_overlap()) {
            let (sent, answer) = (pace.take_off(), send(std::mem::take(&mut next), has_failed));
            flights.push(async move { (sent, has_failed, answer.await) });
        }
    }
}

#[cfg(test)]
mod tests {
    use baton_common::batch;
    use parking_lot::Mutex;
    use tokio::time::{Instant, sleep};

    use super::*;

    const TRIP_MS: u64 = 10;

    /// When each request, made at its time, is sent, and whether it is then told of a failure.
    async fn sent(requests: &[(u64, &'static str)]) -> Vec<(u128, bool)> {
        let (sender, batches) = batch::queue::<&str, ()>(8);
        let (start, log) = (Instant::now(), Mutex::new(Vec::new()));
        let send = |calls: Vec<Call<&str, ()>>, after_failure| {
            log.lock().extend(calls.iter().map(|_| (start.elapsed().as_millis(), after_failure)));
            let is_answered = calls.iter().all(|call| call.request != "fails");
            async move {
                sleep(Duration::from_millis(TRIP_MS)).await;
                is_answered
            }
        };
        let ask = async move {
            let mut tickets = Vec::new();
            for &(at, request) in requests {
                tokio::time::sleep_until(start + Duration::from_millis(at)).await;
                tickets.push(sender.try_send(request).unwrap());
            }
            drop(sender);
            tickets
        };
        tokio::join!(fly(batches, 8, |request| *request == "follows", send), ask);
        log.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn batches_overlap_unless_one_must_keep_its_order_or_another_has_failed() {
        let plain = sent(&[(0, ""), (20, ""), (22, ""), (24, "follows")]).await;
        assert_eq!(plain, [(0, false), (20, false), (22, false), (32, false)]);
        let failing = sent(&[(0, ""), (20, "fails"), (25, ""), (31, ""), (37, "")]).await;
        assert_eq!(failing, [(0, false), (20, false), (25, false), (35, true), (45, false)]);
    }
}
