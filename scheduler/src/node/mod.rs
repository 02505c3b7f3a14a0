//! A scheduler node: it joins the cluster, owns a share of the jobs, and runs them.
//!
//! **Guarantee.** Each attempt at an occurrence starts at most once, and every due occurrence is
//! accounted for.
//!
//! **Assumptions.** etcd keeps what it has acknowledged. Clocks decide only when things run.
//!
//! **Failure.** A node that cannot renew its lease stops its runs, which others record as lost,
//! and joins again as a new session.
//!
//! To follow one run, read `dispatcher`, then `crate::progress`, `batch` and `crate::exec`.

mod agenda;
mod batch;
mod dispatcher;
mod metrics;
mod ownership;
pub(crate) mod partition;
mod room;
mod session;

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use baton_common::etcd::Etcd;
use baton_common::url::StoreUrl;
use baton_lock::{Locks, Lost};
use jiff::SignedDuration;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::dispatcher::Dispatcher;
pub(crate) use self::metrics::Health;
use self::metrics::Metrics;
use self::ownership::Ownership;
use self::session::Session;
use crate::clock::Clock;
use crate::exec::Executor;
use crate::job::validate_name;
use crate::store::{RETRY_AFTER, Store};
use crate::{Client, Error, Functions, Result};

const LONGEST_REQUEST: Duration = Duration::from_secs(3);

/// How a [`Node`] behaves.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Shown in run records. It need not be unique. The host's name by default.
    pub name: String,
    /// How long after its last sign of life the node counts as dead. At least two seconds.
    pub lease_ttl: Duration,
    /// The most commands that run at once.
    pub max_commands: NonZeroU16,
    /// The most HTTP requests and functions that run at once.
    pub max_tasks: NonZeroU16,
    /// Skews this node's clock, for experiments.
    pub clock_offset: SignedDuration,
    pub functions: Functions,
}

/// A node that is connected to etcd, and ready to [`run`](Self::run).
pub struct Node(pub(crate) Context);

/// What every part of a node shares.
pub(crate) struct Context {
    pub settings: Settings,
    pub store: Store,
    /// The same etcd, but quick enough to give up on a hung member while the lease still lives.
    pub brisk: Etcd,
    pub executor: Arc<Executor>,
    pub health: Arc<Health>,
    pub shutdown: CancellationToken,
    locks: Locks,
    metrics: Metrics,
}

impl Default for Settings {
    fn default() -> Self {
        let host = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
        Self {
            name: host.unwrap_or_else(|| "node".to_owned()),
            lease_ttl: Duration::from_secs(10),
            max_commands: const { NonZeroU16::new(256).unwrap() },
            max_tasks: const { NonZeroU16::new(1024).unwrap() },
            clock_offset: SignedDuration::ZERO,
            functions: Functions::new(),
        }
    }
}

impl Settings {
    fn validate(&self) -> Result<()> {
        self.functions.names().chain([self.name.as_str()]).try_for_each(validate_name)?;
        if !(2..=3600).contains(&self.lease_ttl.as_secs()) {
            return Err(Error::invalid("the lease TTL must be from 2s, etcd's least, to 1h"));
        }
        if self.clock_offset.unsigned_abs() > Duration::from_hours(100 * 366 * 24) {
            return Err(Error::invalid("the clock offset must be within a century"));
        }
        Ok(())
    }
}

impl Node {
    /// Connects, so that a wrong address, password or permission shows now.
    pub async fn connect(url: &StoreUrl, settings: Settings) -> Result<Self> {
        settings.validate()?;
        let store = Store::connect(url).await?;
        store.get([store.keys.pulse()]).await?;
        let clock = Clock { offset: settings.clock_offset };
        Ok(Self(Context {
            brisk: store.etcd.with_timeout((settings.lease_ttl / 3).min(LONGEST_REQUEST)),
            executor: Arc::new(Executor::new(settings.functions.clone(), clock)?),
            health: Arc::new(Health::new()),
            shutdown: CancellationToken::new(),
            locks: Locks::connect(url).await?.with_ttl(settings.lease_ttl),
            metrics: Metrics::new(),
            settings,
            store,
        }))
    }

    /// A client on the node's own connection.
    pub fn client(&self) -> Client {
        Client::over(self.0.store.clone())
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.metrics.register(registry);
        self.0.locks.register_metrics(registry);
    }

    /// Runs jobs until `shutdown`, then hands its partitions over and finishes its runs.
    ///
    /// It outlasts any outage of etcd, and fails only if its watchdog process is killed.
    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let node = Context { shutdown, ..self.0 };
        let sessions = async {
            while !node.shutdown.is_cancelled() {
                node.one_session().await?;
                node.shutdown.run_until_cancelled(tokio::time::sleep(RETRY_AFTER)).await;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = sessions => outcome,
            never = node.metrics.follow_etcd_size(&node.store.etcd) => never,
        };
        // If etcd is out of reach, the lease frees what is left.
        let _ = tokio::time::timeout(LONGEST_REQUEST, node.locks.shutdown()).await;
        outcome
    }
}

impl Context {
    async fn one_session(&self) -> Result<()> {
        let mut session = match self.shutdown.run_until_cancelled(Session::open(self)).await {
            Some(Ok(opened)) => opened,
            Some(Err(error)) => {
                self.health.fail(&error);
                return Ok(());
            }
            None => return Ok(()),
        };
        let registered = session.register(self).await.inspect_err(|error| self.health.fail(error));
        let outcome = if registered.is_ok() { self.work(&session).await } else { Ok(()) };
        session.leave(self).await;
        outcome
    }

    async fn work(&self, session: &Session) -> Result<()> {
        tracing::info!(name = self.settings.name, session = session.id, "joined");
        self.metrics.sessions.inc();
        let (ownership, changes) = watch::channel(Ownership::default());
        let share = async {
            let follow = ownership::follow(self, session, ownership);
            if self.shutdown.run_until_cancelled(follow).await.is_none() {
                tracing::info!("draining");
                session.announce_drain(self).await;
                std::future::pending().await
            }
        };
        let mut dispatcher = Dispatcher::new(self, session, changes);
        // In this order, a node that wakes from a freeze sees its loss before it launches anything.
        let ending = tokio::select! {
            biased;
            why = session.keep(self) => why,
            () = share => Ok(Lost::Revoked),
            () = dispatcher.run() => Ok(Lost::Revoked),
        };
        dispatcher.stop_runs().await;
        self.metrics.partitions.set(0);
        self.metrics.running.set(0);
        if !self.shutdown.is_cancelled() {
            self.health.fail(&format!("rejoining, as its session ended: {}", ending?));
        }
        Ok(())
    }
}
