//! Who holds the sale's locks, according to Redis.

use std::collections::HashMap;
use std::time::Duration;

use baton_lock::{Holder, Locks};
use futures_util::future::{join_all, try_join_all};
use serde::Serialize;
use tokio::time::timeout;

use super::session::Session;
use crate::run::micros;

const GAUGE_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Serialize)]
pub struct Lock {
    name: String,
    held: bool,
    /// The holder, if it can be told.
    node: Option<usize>,
    token: Option<u64>,
    expires_in_us: Option<u64>,
    waiters: usize,
}

pub struct Inspector<'a> {
    session: &'a Session,
    locks: Option<Locks>,
    /// The node behind each client of the lock crate: one for each start of a node.
    clients: HashMap<String, usize>,
}

impl<'a> Inspector<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, locks: None, clients: HashMap::new() }
    }

    pub async fn locks_of(&mut self, item: &str) -> Result<Vec<Lock>, baton_lock::Error> {
        let store = match self.locks.take() {
            Some(store) => store,
            None => baton_lock::connect(&self.session.sale.stack.store_url(0)).await?,
        };
        let names = self.session.terms.strategy.lock_names(item);
        let statuses = try_join_all(names.iter().map(|name| store.inspect(name))).await?;
        self.locks = Some(store);

        let mut locks = Vec::new();
        for (name, status) in names.into_iter().zip(statuses) {
            let holder = status.holder.as_ref();
            let node = match holder {
                Some(holder) if holder.token.is_some() => self.node_by_log(holder),
                Some(holder) => self.node_at_work(holder).await,
                None => None,
            };
            locks.push(Lock {
                name,
                held: holder.is_some(),
                node,
                token: holder.and_then(|holder| holder.token),
                expires_in_us: holder.and_then(|holder| holder.expires_in).map(micros),
                waiters: status.waiters,
            });
        }
        Ok(locks)
    }

    /// A holder's id starts with its client's, which a node logs as it starts.
    fn node_by_log(&mut self, holder: &Holder) -> Option<usize> {
        let (client, _place) = holder.id.rsplit_once(':')?;
        if !self.clients.contains_key(client) {
            let stack = &self.session.sale.stack;
            let node = (0..self.session.nodes()).find(|&node| stack.log(node).contains(client))?;
            self.clients.insert(client.to_owned(), node);
        }
        self.clients.get(client).copied()
    }

    /// The textbook lock says nothing of its holder. It is the node that is at work, or else, once
    /// it has been held for longer than the work takes, the one node that cannot be asked.
    async fn node_at_work(&self, holder: &Holder) -> Option<usize> {
        let (stack, nodes) = (&self.session.sale.stack, 0..self.session.nodes());
        let ask = async |node| {
            let inside = stack.gauge(node, "seckill_in_critical_section");
            timeout(GAUGE_PATIENCE, inside).await.ok()?.ok()
        };
        let inside = join_all(nodes.clone().map(ask)).await;
        let held_for = stack.run().options().ttl.saturating_sub(holder.expires_in?);
        let is_overdue = held_for > self.session.terms.work() + GAUGE_PATIENCE;
        let suspects: Vec<_> = match is_overdue {
            true => nodes.filter(|&node| self.session.fault_on(node).is_some()).collect(),
            false => nodes.filter(|&node| inside[node].is_some_and(|tasks| tasks > 0.0)).collect(),
        };
        suspects.first().copied().filter(|_| suspects.len() == 1)
    }
}
