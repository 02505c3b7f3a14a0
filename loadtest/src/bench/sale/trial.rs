//! One run of one strategy, on servers of its own.

use std::net::SocketAddr;
use std::time::Duration;

use baton_testbed::{Process, Proxy, Redis, Usage, free_addr};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::{Method, StatusCode};

use crate::bench::Sample;
use crate::http::{self, Client, Load, Tally};
use crate::{Error, Result, stack};

/// Sales a second; or refusals when sold out, or answers for `healthz`. Never `busy` replies.
pub const RATE: &str = "useful/s";
pub const MEDIAN: &str = "p50 ms";
pub const REDIS_CPU: &str = "Redis µs each";
pub const NODE_MEMORY: &str = "node MB";
pub const LEAST_SHARE: &str = "least node %";

pub const TOKEN: &str = "bench";
const AMPLE: u64 = 1_000_000_000;
/// Long enough for nearly every one of 10,000 items to have been asked for.
const WARM_UP_MANY: Duration = Duration::from_millis(1500);
const WARM_UP_ONE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Trial {
    pub duration: Duration,
    pub nodes: usize,
    pub connections: usize,
    pub demand: Demand,
    pub sold_out: bool,
    pub replica: bool,
    pub long_ids: bool,
    /// Added to each round trip between a node and Redis.
    pub delay: Duration,
}

/// How buyers choose among this many items.
#[derive(Clone, Copy)]
pub enum Demand {
    Even(u64),
    /// Zipf's law: the k-th item is wanted about 1/k as often as the first.
    Skewed(u64),
}

impl Trial {
    pub fn new(duration: Duration) -> Self {
        let (sold_out, replica, long_ids, delay) = Default::default();
        Self {
            duration,
            nodes: 1,
            connections: 100,
            demand: Demand::Even(1),
            sold_out,
            replica,
            long_ids,
            delay,
        }
    }

    /// `contender` is a strategy, or `healthz`.
    pub async fn run(self, contender: &str) -> Result<Sample> {
        let redis = Redis::start().await?;
        let _replica = if self.replica { Some(redis.start_replica().await?) } else { None };
        let link = Proxy::start(redis.addr()).await?;
        link.delay(self.delay);
        let url = if self.delay.is_zero() { redis.url() } else { redis.url_via(&link) };
        let healthz = contender == "healthz";
        let (mut addrs, mut nodes) = (Vec::new(), Vec::new());
        for _ in 0..self.nodes {
            let (addr, node) =
                start_node(&url, if healthz { "batched" } else { contender }).await?;
            addrs.push(addr);
            nodes.push(node);
        }
        self.create_items(addrs[0]).await?;

        let many = self.demand.items() > 1;
        let warm_up = if many { WARM_UP_MANY } else { WARM_UP_ONE };
        let cold = self.load(&addrs, warm_up, healthz, "early").await?;
        let usage =
            || (cpu(redis.usage()), nodes.iter().map(|node| cpu(node.usage())).sum::<f64>());
        let before = usage();
        let tally = self.load(&addrs, self.duration, healthz, "buyer").await?;
        let after = usage();

        let status = if healthz {
            200
        } else if self.sold_out {
            410
        } else {
            201
        };
        let useful = tally.count(status) as f64;
        if useful == 0.0 {
            return Err(Error::Setup(format!(
                "{contender} never gave {status}: {:?}",
                tally.by_status
            )));
        }
        let memory = nodes[0].usage().map_or(f64::NAN, |usage| usage.resident_bytes as f64 / 1e6);
        let mut sample = Sample::new()
            .with(RATE, tally.rate(status))
            .with("other/s", tally.total_rate() - tally.rate(status))
            .with(MEDIAN, tally.latency_ms(0.5))
            .with("p99 ms", tally.latency_ms(0.99))
            .with(REDIS_CPU, (after.0 - before.0) / useful)
            .with("node µs each", (after.1 - before.1) / useful)
            .with(NODE_MEMORY, memory);
        if many {
            sample = sample.with("from cold/s", cold.rate(status));
        }
        if let Some(least) = tally.by_target.iter().min().filter(|_| self.nodes > 1) {
            sample = sample.with(LEAST_SHARE, 100.0 * *least as f64 / useful);
        }
        Ok(sample)
    }

    async fn create_items(self, node: SocketAddr) -> Result<()> {
        let client = Client::new(Some(TOKEN));
        let terms = format!(r#"{{"stock":{}}}"#, if self.sold_out { 0 } else { AMPLE });
        let create = async |item| {
            let url = format!("http://{node}/items/item{item}");
            match client.call(Method::PUT, &url, terms.clone()).await? {
                (StatusCode::CREATED, _) => Ok(()),
                (status, _) => Err(Error::Setup(format!("PUT {url} gave {status}"))),
            }
        };
        stream::iter(0..self.demand.items()).map(create).buffer_unordered(100).try_collect().await
    }

    /// Every request is from a new buyer, whose id starts with `crowd`.
    async fn load(
        self,
        nodes: &[SocketAddr],
        duration: Duration,
        healthz: bool,
        crowd: &str,
    ) -> Result<Tally> {
        let load = Load { connections: self.connections, ..Load::new(nodes.to_vec(), duration) };
        let crowd = crowd.to_owned() + &"秒杀".repeat(if self.long_ids { 20 } else { 0 });
        http::measure(&load, move |n, request| {
            if healthz {
                return request.get("/healthz").send();
            }
            request.post(format_args!("/seckill/item{}", self.demand.choose()));
            if self.long_ids {
                request.header("Idempotency-Key", format_args!("{n:036}"));
            }
            request.json(format_args!(r#"{{"buyer":"{crowd}{n}"}}"#));
        })
        .await
    }
}

impl Demand {
    fn items(self) -> u64 {
        let (Self::Even(items) | Self::Skewed(items)) = self;
        items
    }

    fn choose(self) -> u64 {
        match self {
            Self::Even(items) => fastrand::u64(0..items),
            Self::Skewed(items) => ((items + 1) as f64).powf(fastrand::f64()) as u64 - 1,
        }
    }
}

pub async fn start_node(redis: &str, strategy: &str) -> Result<(SocketAddr, Process)> {
    let addr = free_addr();
    let listen = addr.to_string();
    let serve = ["seckill", "serve", "--redis", redis, "--listen", &listen, "--admin-token", TOKEN];
    let args = serve.into_iter().chain(["--strategy", strategy, "--allow-unsafe"]);
    Ok((addr, stack::launch(args, addr).await?))
}

/// In microseconds.
fn cpu(usage: Option<Usage>) -> f64 {
    usage.map_or(f64::NAN, |usage| usage.cpu.as_secs_f64() * 1e6)
}
