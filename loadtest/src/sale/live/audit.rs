//! Reads an item's orders as they come, and judges the sale so far.
//!
//! Each order is read once, so one that a store loses later shows only as stock that does not add
//! up. A reading that fails clears nothing: what was violated stays so, and the rest is unmade.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Live, Till};
use crate::sale::check::{Books, NO_OVERSELL};
use crate::verdict::{Check, Status};
use crate::{Error, Result, judge};

/// For one call, since the node that is asked may be frozen the next moment.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const ORDERS_A_PAGE: u32 = 5_000;

/// The judge of one item.
pub struct Audit {
    till: Arc<Till>,
    prefix: String,
    books: Arc<Mutex<Books>>,
    /// The last page, which may still grow, and how many orders come before it.
    last_page: (Option<String>, usize),
    violated: Vec<Check>,
}

impl Audit {
    pub(super) fn new(till: Arc<Till>, prefix: String, stock: u64) -> Self {
        let books = Arc::new(Mutex::new(Books::new(stock)));
        Self { till, prefix, books, last_page: (None, 0), violated: Vec::new() }
    }

    /// How many purchases are held in memory.
    pub fn kept(&self) -> u64 {
        self.till.tape.lock().kept
    }

    /// Judges every answer given before this call.
    pub async fn checks(&mut self, live: &Live) -> Vec<Check> {
        self.books.lock().take_answers(&mut self.till.tape.lock());
        let mut checks = self.read(live).await.unwrap_or_else(|why| {
            let promises = Some(self.books.lock().check_promises()).filter(|c| c.violations > 0);
            let is_replaced = |check: &&Check| promises.is_some() && check.name == NO_OVERSELL;
            let earlier = self.violated.iter().filter(|check| !is_replaced(check)).cloned();
            let unmade = Check::unmade("the orders agree with the answers", why.to_string());
            promises.clone().into_iter().chain(earlier).chain([unmade]).collect()
        });
        self.violated = checks.iter().filter(|check| check.violations > 0).cloned().collect();
        judge::add_faults(&mut checks, &live.stack.faults_so_far());
        checks
    }

    /// Waits for the purchases in flight, judges the sale for the last time, and removes the item.
    pub async fn finish(mut self, live: &Live) -> Vec<Check> {
        while Arc::strong_count(&self.till) > 1 {
            sleep(Duration::from_millis(10)).await;
        }
        let mut checks = self.checks(live).await;
        while checks.iter().any(|check| check.status == Status::Unmade) {
            sleep(RETRY_AFTER).await;
            checks = self.checks(live).await;
        }
        while patiently(async { live.shelf(&self.prefix)?.remove().await }).await.is_err() {
            sleep(RETRY_AFTER).await;
        }
        checks
    }

    async fn read(&mut self, live: &Live) -> Result<Vec<Check>> {
        let shelf = live.shelf(&self.prefix)?;
        let before = patiently(shelf.item(1)).await?;
        loop {
            let (after, first) = &self.last_page;
            let page = shelf.page(1, after.as_deref(), Some(ORDERS_A_PAGE));
            let (orders, next) = patiently(page).await?;
            let read = self.books.lock().store(*first, &orders);
            let Some(next) = next else { break };
            self.last_page = (Some(next), read);
        }
        let still = Some(patiently(shelf.item(1)).await?).filter(|after| *after == before);
        self.books.lock().close(&self.till.tape.lock(), still);
        let books = Arc::clone(&self.books);
        tokio::task::spawn_blocking(move || books.lock().checks()).await.map_err(Error::setup)
    }
}

async fn patiently<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, call).await.map_err(|_| Error::setup("the node did not answer"))?
}
