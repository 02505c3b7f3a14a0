//! A sale with no end, whose buyers are other people.
//!
//! Every purchase goes through a [`Till`], which is the witness that the crowd of a run is to
//! itself. An [`Audit`] holds what the till heard against what is stored, while selling goes on.

mod audit;
mod till;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use self::audit::Audit;
use self::till::Lane;
pub use self::till::{Receipt, Till, Wanted};
use super::shelf::Shelf;
use super::{Config, ITEM};
use crate::faults::Fault;
use crate::run::{Options, Run, Workload};
use crate::stack::Stack;
use crate::{Error, Result};

/// A node that is not ready within this gets no purchases while another is.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

/// Redis and the nodes that sell from it.
pub struct Live {
    pub stack: Stack,
    config: Config,
    token: String,
    lanes: Arc<[Lane]>,
    client: baton_common::http::Client,
}

impl Live {
    /// Any node can be killed, paused or cut off afterwards.
    pub async fn start(config: Config) -> Result<Self> {
        config.validate()?;
        let options = Options { scripted: vec![Fault::Partition], ..config.options.clone() };
        let run = Run::begin(Workload::Sale, &options, &Fault::ALL, config.flags())?;
        run.clear_progress();
        let token = format!("{:032x}", rand::random::<u128>());
        let arguments = {
            let (config, token) = (config.clone(), token.clone());
            move |node: &_| config.node_arguments(node, &token, None)
        };
        let stack = Stack::start(&run, &config.backends(), arguments).await?;
        let lanes = stack.addrs().into_iter().map(Lane::new).collect();
        Ok(Self { stack, config, token, lanes, client: baton_common::http::client() })
    }

    /// Stocks a new item. Each round has its own, so that a late write cannot reach the next.
    pub async fn open(&self, round: u32) -> Result<(Arc<Till>, Audit)> {
        let prefix = if round == 1 { ITEM.to_owned() } else { format!("round{round}-{ITEM}") };
        self.shelf(&prefix)?.stock_up().await?;
        let (lanes, clock) = (Arc::clone(&self.lanes), self.stack.run().clock());
        let till = Arc::new(Till::new(format!("{prefix}1"), lanes, self.client.clone(), clock));
        Ok((Arc::clone(&till), Audit::new(till, prefix, self.config.stock)))
    }

    /// Asks whether a node can sell, as a load balancer's health check would.
    pub async fn probe(&self, node: usize) -> bool {
        let is_ready = tokio::time::timeout(PROBE_PATIENCE, self.stack.is_ready(node)).await;
        let is_ready = is_ready.unwrap_or(false);
        self.lanes[node].is_shunned.store(!is_ready, Relaxed);
        is_ready
    }

    /// The admin routes of a node that no fault is on.
    fn shelf(&self, prefix: &str) -> Result<Shelf> {
        let faults = self.stack.in_force();
        let is_whole = |&node: &usize| faults.iter().all(|fault| fault.node != Some(node));
        let whole = (0..self.lanes.len()).filter(is_whole).map(|node| &self.lanes[node]);
        let lane = whole.min_by_key(|lane| lane.is_shunned.load(Relaxed));
        let lane = lane.ok_or_else(|| Error::setup("no node is left to read the orders from"))?;
        let base_url = format!("http://{}", lane.addr);
        Ok(Shelf::new(
            base_url,
            Some(&self.token),
            prefix.to_owned(),
            self.config.setup(Duration::ZERO),
        ))
    }
}
