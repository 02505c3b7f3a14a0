//! Made-up buyers, who come in by the same door as everyone else.

use std::net::SocketAddr;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use crate::Result;
use crate::http::{Load, measure};
use crate::run::{LONGEST_RUN, require};

const MOST_A_SECOND: u32 = 1_000_000;
/// Longer than the door waits for a node, so that the door always has the last word.
const PATIENCE: Duration = Duration::from_secs(15);

/// It goes home when dropped.
pub struct Crowd {
    _buying: Option<AbortOnDropHandle<()>>,
}

impl Crowd {
    /// Sends `rate` buyers a second, or as many as 100 connections can carry.
    pub fn gather(door: SocketAddr, rate: u32) -> Result<Self> {
        require(rate <= MOST_A_SECOND, "the crowd must be at most 1,000,000 a second")?;
        let load = Load {
            rate: Some(rate.into()),
            timeout: PATIENCE,
            ..Load::new(vec![door], LONGEST_RUN)
        };
        let buy = async move {
            if let Err(error) =
                measure(&load, |_, request| request.get("/seckill/item1").send()).await
            {
                tracing::error!(%error, "the crowd has gone home");
            }
        };
        Ok(Self { _buying: (rate > 0).then(|| AbortOnDropHandle::new(tokio::spawn(buy))) })
    }
}
