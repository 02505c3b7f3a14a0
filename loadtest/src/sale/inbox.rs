//! The receiver that nodes notify of each order.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use foldhash::HashSet;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::ITEM;
use super::history::{NOTICES, Notice, number_in};
use crate::run::{Run, Table};
use crate::{Result, text};

/// Longer than a node's longest pause between two tries at one event.
const SILENCE: Duration = Duration::from_secs(45);

pub struct Inbox {
    pub url: String,
    received: Arc<Received>,
    _serving: DropGuard,
}

struct Received {
    run: Run,
    notices: Table<Notice>,
    distinct: Mutex<HashSet<u64>>,
}

#[derive(Deserialize, Hash)]
struct Event {
    item: String,
    order: String,
}

impl Inbox {
    pub fn open(run: &Run) -> Result<Self> {
        let notices = run.history().table(NOTICES)?;
        let received = Arc::new(Received { run: run.clone(), notices, distinct: Mutex::default() });
        let listener = baton_common::http::listen(([127, 0, 0, 1], 0).into())?;
        let url = format!("http://{}/", listener.local_addr()?);
        let routes = Router::new().route("/", post(receive)).with_state(Arc::clone(&received));
        let stop = CancellationToken::new();
        tokio::spawn(baton_common::http::serve(listener, routes, stop.clone()));
        Ok(Self { url, received, _serving: stop.drop_guard() })
    }

    /// Waits for as long as notifications keep coming, until there is one for each order.
    pub async fn wait_for(&self, orders: u64) {
        let (mut had, mut last_news) = (0, Instant::now());
        while had < orders && last_news.elapsed() < SILENCE {
            self.received.run.stage(format!("{} notifications to come", text::count(orders - had)));
            tokio::time::sleep(Duration::from_millis(20)).await;
            let have = self.received.distinct.lock().len() as u64;
            if have > had {
                (had, last_news) = (have, Instant::now());
            }
        }
    }

    /// Call once the nodes are gone, so that nothing is written after.
    pub fn close(self) -> Result<()> {
        self.received.notices.finish()
    }
}

async fn receive(State(received): State<Arc<Received>>, Json(event): Json<Event>) {
    let fingerprint = foldhash::quality::FixedState::default().hash_one(&event);
    let (at_us, item) = (received.run.clock().now(), number_in(&event.item, ITEM));
    received.notices.push(&Notice { at_us, item, order: event.order });
    received.distinct.lock().insert(fingerprint);
}
