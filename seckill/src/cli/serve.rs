//! `seckill serve`: checks the flags and Redis, and then serves until it is told to stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::http::Uri;
use baton_common::cli::{parse_duration, raise_file_limit, shutdown_signal};
use baton_common::http::{AdminToken, listen};
use baton_common::url::{StoreKind, StoreUrl};
use prometheus_client::registry::Registry;

use crate::error::Error;
use crate::http;
use crate::metrics::Metrics;
use crate::notify::Notifier;
use crate::store::{Durability, Store};
use crate::strategy::{Settings, Shop};

#[derive(clap::Args)]
pub struct Args {
    /// Where items and orders are kept: redis://, rediss://, redis+sentinel:// or redis+cluster://
    #[arg(long, env = "BATON_REDIS", value_name = "URL", hide_env_values = true)]
    redis: StoreUrl,
    /// The address to serve on
    #[arg(long, env = "BATON_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The bearer token of admin routes, which are off without one
    #[arg(long, env = "BATON_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    #[command(flatten)]
    settings: Settings,
    /// How long a purchase may wait before it is answered `busy` or `unknown`
    #[arg(long, env = "BATON_TIMEOUT", value_name = "DUR", default_value = "5s", value_parser = parse_duration)]
    timeout: Duration,
    /// POST each order here, at least once
    #[arg(long, env = "BATON_NOTIFY_URL", value_name = "URL", hide_env_values = true)]
    notify_url: Option<String>,
    /// How long the receiver may take over one order
    #[arg(long, env = "BATON_NOTIFY_TIMEOUT", value_name = "DUR", default_value = "5s", value_parser = parse_duration)]
    notify_timeout: Duration,
    #[command(flatten)]
    durability: Durability,
    /// Allow a strategy that is broken on purpose
    #[arg(long)]
    allow_unsafe: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if let Some(fault) = args.fault() {
        return Err(Error::Invalid(fault.to_owned()).into());
    }
    let notify_url = args.notify_url.as_deref().map(receiver).transpose()?;
    if let Err(error) = raise_file_limit() {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let cannot_sell = || format!("cannot sell from {}", args.redis);
    let store = Store::connect(&args.redis, args.durability, args.timeout).await;
    let store = store.with_context(cannot_sell)?;
    store.check().await.with_context(cannot_sell)?;

    let mut registry = Registry::default();
    let metrics = Metrics::register(&mut registry);
    let shop = Arc::new(Shop::open(store, &args.redis, args.settings, metrics.clone()).await?);
    shop.locks.register_metrics(&mut registry);

    let shutdown = shutdown_signal()?;
    let listener = listen(args.listen)?;
    if let Some(url) = notify_url {
        Notifier::start(&shop.store, url, args.notify_timeout, metrics);
    }
    let admin = AdminToken::new(args.admin_token.as_deref());
    let router = http::router(Arc::clone(&shop), &admin, registry);
    http::serve(listener, Arc::clone(&shop), router, shutdown).await;
    shop.close().await;
    Ok(())
}

impl Args {
    fn fault(&self) -> Option<&'static str> {
        let Settings { strategy, lock, lock_ttl, .. } = &self.settings;
        let usable_ttls = Duration::from_millis(50)..=Duration::from_secs(24 * 3600);
        Some(match strategy.is_unsafe() {
            true if !self.allow_unsafe => "this strategy oversells on purpose: add --allow-unsafe",
            true if self.redis.kind == StoreKind::RedisCluster => {
                "the articles' keys fall in different slots, so this strategy needs a single Redis"
            }
            true if lock.as_ref().is_some_and(|lock| *lock != self.redis) => {
                "this strategy cannot use another store for --lock"
            }
            true if self.notify_url.is_some() => "this strategy writes no events for --notify-url",
            _ if !usable_ttls.contains(lock_ttl) => "--lock-ttl must be from 50ms to 24h",
            _ if self.timeout.is_zero() || self.notify_timeout.is_zero() => {
                "a timeout must be more than zero"
            }
            _ => return None,
        })
    }
}

/// The URL may hold a secret, so the error does not repeat it.
fn receiver(url: &str) -> Result<Uri, Error> {
    let usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.authority().is_some_and(|host| !host.as_str().contains('@'))
    };
    url.parse().ok().filter(usable).ok_or_else(|| {
        Error::Invalid("--notify-url must be http(s)://HOST/PATH, with no USER:PASS@".to_owned())
    })
}
