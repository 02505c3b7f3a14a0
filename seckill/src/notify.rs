//! Tells a receiver of each order, at least once and in no fixed order.
//!
//! Events wait in Redis and are delivered beside the selling, so a slow receiver slows only them.
//! An event is retried until it gets a 2xx, and while it waits for its next try the rest go on.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Request, Uri, header};
use baton_common::http::{Client, client};
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full, Limited};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use crate::metrics::Metrics;
use crate::store::{Claimed, Outbox, Store};

/// For each outbox, so that a shard which hangs holds up no other.
const MOST_IN_FLIGHT: usize = 128;
const MOST_IN_FLIGHT_ON_A_CLUSTER: usize = 32;
/// How often an idle node looks for retries that have fallen due.
const POLL: Duration = Duration::from_millis(250);
const COUNT_BACKLOG_EVERY: Duration = Duration::from_secs(1);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const LARGEST_REPLY: usize = 64 * 1024;

pub struct Notifier {
    url: Uri,
    timeout: Duration,
    client: Client,
    metrics: Metrics,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Notifier {
    /// Delivers until the process ends. What is in flight then is delivered again by another node.
    pub fn start(store: &Store, url: Uri, timeout: Duration, metrics: Metrics) {
        let notifier = Arc::new(Self { url, timeout, client: client(), metrics });
        let on_cluster = store.connection().is_cluster();
        let seats = if on_cluster { MOST_IN_FLIGHT_ON_A_CLUSTER } else { MOST_IN_FLIGHT };
        for outbox in store.outboxes() {
            tokio::spawn(Arc::clone(&notifier).drain(outbox, Arc::new(Semaphore::new(seats))));
        }
        tokio::spawn(notifier.count_backlog(store.outboxes().collect()));
    }

    async fn count_backlog(self: Arc<Self>, outboxes: Vec<Outbox>) {
        loop {
            if let Ok(backlogs) = try_join_all(outboxes.iter().map(Outbox::backlog)).await {
                self.metrics.backlog_events.set(backlogs.iter().map(|(events, _)| events).sum());
                self.metrics.backlog_items.set(backlogs.iter().map(|(_, items)| items).sum());
            }
            sleep(COUNT_BACKLOG_EVERY).await;
        }
    }

    async fn drain(self: Arc<Self>, outbox: Outbox, seats: Arc<Semaphore>) {
        let mut idle = false;
        loop {
            let opened = outbox.open_new_orders(idle.then_some(POLL)).await;
            let claimed = self.claim_and_deliver(&outbox, &seats).await;
            idle = !matches!(claimed, Ok(1..));
            if idle && let Err(error) = opened.map_err(Failure::from).and(claimed) {
                tracing::debug!(%error, "cannot pick up events");
                sleep(POLL).await;
            }
        }
    }

    /// Claims only what can be sent at once, or a loan could end while its event waits here.
    async fn claim_and_deliver(
        self: &Arc<Self>,
        outbox: &Outbox,
        seats: &Arc<Semaphore>,
    ) -> Result<usize, Failure> {
        drop(seats.acquire().await?);
        let events = outbox.claim(seats.available_permits(), 2 * self.timeout).await?;
        let count = events.len();
        for claimed in events {
            let seat = Arc::clone(seats).acquire_owned().await?;
            tokio::spawn(Arc::clone(self).deliver(outbox.clone(), claimed, seat));
        }
        Ok(count)
    }

    async fn deliver(
        self: Arc<Self>,
        outbox: Outbox,
        claimed: Claimed,
        _seat: OwnedSemaphorePermit,
    ) {
        self.metrics.notification_age.observe(claimed.age().as_secs_f64());
        let posted = self.post(&claimed).await;
        let result = if posted.is_ok() { "delivered" } else { "failed" };
        let count = self.metrics.notifications.get_or_create(&[("result", result)]).inc() + 1;
        let noted = match posted {
            Ok(()) => outbox.delivered(&claimed).await,
            Err(failure) => {
                if count.is_power_of_two() {
                    let why = baton_common::causes(&*failure);
                    tracing::warn!(failures = count, "a notification will be retried: {why}");
                }
                // Waiting for half its age backs off exponentially, with no count to store.
                let delay = (claimed.age() / 2).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF);
                let noted = outbox.postpone(&claimed, delay).await;
                // Keeping the seat a while stops a dead receiver from being called at full speed.
                sleep(SHORTEST_BACKOFF).await;
                noted
            }
        };
        if let Err(error) = noted {
            tracing::debug!(%error, "an event will fall due again when its loan ends");
        }
    }

    async fn post(&self, claimed: &Claimed) -> Result<(), Failure> {
        let request = Request::post(&self.url)
            .header(header::CONTENT_TYPE, "application/json")
            .header("Idempotency-Key", &claimed.event.order)
            .body(Full::from(serde_json::to_vec(&claimed.event)?))?;
        let deadline = Instant::now() + self.timeout;
        let (head, body) = timeout_at(deadline, self.client.request(request)).await??.into_parts();
        // The body is read only so that the connection can be used again.
        let _ = timeout_at(deadline, Limited::new(body, LARGEST_REPLY).collect()).await;
        if head.status.is_success() {
            return Ok(());
        }
        Err(format!("the receiver answered {}", head.status).into())
    }
}
