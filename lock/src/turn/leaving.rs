//! Giving up a place, held or not, whatever became of the requests before.
//!
//! It is tried until the store confirms it or the place has certainly lapsed. Only the first try
//! holds up the line.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::hold::Receipt;
use crate::locks::Client;
use crate::store::Place;
use crate::terms::{pause_after, request_timeout};
use crate::{Lost, StoreError};

/// The caller of `release` hears of an outage after this many failures.
const FAILURES_TO_REPORT: u32 = 3;

pub struct Leaving {
    pub place: Box<dyn Place>,
    pub receipt: Option<Receipt>,
    pub ttl: Duration,
}

impl Leaving {
    pub async fn leave(mut self, client: &Client) {
        match self.try_once().await {
            Ok(true) => self.answer(Ok(())),
            Ok(false) => self.answer(Err(Lost::Revoked.into())),
            Err(_) => drop(client.clean_ups.spawn(self.keep_trying())),
        }
    }

    async fn keep_trying(mut self) {
        for failures in 1.. {
            sleep(pause_after(failures)).await;
            match self.try_once().await {
                // If the place is gone, the request that failed may be what removed it.
                Ok(_) => return self.answer(Ok(())),
                Err(cause) if self.place.has_lapsed() => return self.answer(Err(cause.into())),
                Err(cause) if failures + 1 == FAILURES_TO_REPORT => self.answer(Err(cause.into())),
                Err(_) => {}
            }
        }
    }

    async fn try_once(&mut self) -> Result<bool, StoreError> {
        // It may have to wait for a request in flight, and then for its own.
        let answer = timeout(2 * request_timeout(self.ttl), self.place.leave()).await;
        answer.unwrap_or_else(|_| Err(StoreError::silent()))
    }

    fn answer(&mut self, outcome: Result<(), crate::Error>) {
        if let Some(receipt) = self.receipt.take() {
            let _ = receipt.send(outcome);
        }
    }
}
