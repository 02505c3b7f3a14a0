//! What must be true before an order is acknowledged: Redis will not forget it, and nor will a
//! replica that takes over. A forgotten order puts its units on sale again.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use baton_common::redis::Redis;
use redis::{FromRedisValue, InfoDict, Pipeline, Value};

use super::keys::Partition;
use super::script::{Script, Write, script};
use crate::error::{Error, Result};

/// Shorter than the connection's own timeout, so that a slow replica is told from a dead master.
const REPLICA_PATIENCE: Duration = Duration::from_secs(1);

/// By default, Redis does not rewrite an append-only file smaller than this.
const SMALLEST_REWRITTEN: u64 = 64 << 20;

static COUNT_REPLICAS: LazyLock<Script> = script!(include_str!("lua/replicas.lua"));

/// Each setting, the value that keeps every order, and what happens otherwise.
const SETTINGS: [(&str, &str, &str); 4] = [
    ("appendonly", "yes", "a restart would forget orders"),
    ("appendfsync", "always", "a power cut would forget the last orders"),
    ("no-appendfsync-on-rewrite", "no", "a power cut during a rewrite would forget orders"),
    ("maxmemory-policy", "noeviction", "items could be evicted"),
];

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Durability {
    /// Sell from a Redis that can forget orders, or that hides its settings
    #[arg(long, env = "BATON_ALLOW_VOLATILE")]
    pub allow_volatile: bool,
    /// Replicas that must have an order before it is acknowledged [default: the most that this
    /// master has had]
    #[arg(long, env = "BATON_REPLICAS", value_name = "N")]
    pub replicas: Option<u8>,
}

type Settings = HashMap<String, String>;

/// One writer's hold on those conditions.
pub struct Guarantee {
    durability: Durability,
    replicas_key: String,
    /// What the last round needed. `WAIT` must name a number before this round's is known.
    expected_replicas: u64,
    /// Whether Redis has been seen with no append-only file, and not yet with a whole one.
    lacks_file: bool,
}

impl Guarantee {
    pub fn new(durability: Durability, home: Partition) -> Self {
        Self { durability, replicas_key: home.replicas(), expected_replicas: 0, lacks_file: false }
    }

    /// Checks the master's settings, and learns how many replicas to wait for.
    pub async fn inspect(&mut self, redis: &mut Redis) -> Result<()> {
        // On a cluster, the script's key takes the whole pipeline to the right master.
        let mut questions = redis::pipe();
        questions.cmd("SCRIPT").arg("LOAD").arg(&COUNT_REPLICAS.source).ignore();
        questions.add_command(self.count_replicas().command);
        if !self.durability.allow_volatile {
            questions.cmd("INFO").arg("persistence");
            for (name, ..) in SETTINGS {
                questions.cmd("CONFIG").arg("GET").arg(name);
            }
        }
        let replies: Vec<Value> = questions.ignore_errors().query_async(redis).await?;
        let mut replies = replies.into_iter();
        self.expected_replicas = number(replies.next())?;
        if self.durability.allow_volatile {
            return Ok(());
        }
        let info = replies.next().and_then(|reply| InfoDict::from_redis_value(reply).ok());
        if info.is_some_and(|info| self.awaits_first_file(&info)) {
            let why = "Redis is still writing its first append-only file; try again when it has";
            return Err(Error::Unavailable(why.to_owned()));
        }
        let settings = replies.filter_map(|reply| Settings::from_redis_value(reply).ok());
        volatility(&settings.flatten().collect()).map_or(Ok(()), |why| Err(Error::Unavailable(why)))
    }

    /// The call that follows a round's writes.
    pub fn count_replicas(&self) -> Write {
        COUNT_REPLICAS.call(&[&self.replicas_key]).arg(self.durability.replicas)
    }

    pub fn add_wait(&self, round: &mut Pipeline) {
        if self.expected_replicas > 0 {
            round.cmd("WAIT").arg(self.expected_replicas).arg(REPLICA_PATIENCE.as_millis());
        }
    }

    /// Judges the replies to [`count_replicas`](Self::count_replicas) and to `WAIT`.
    pub fn confirm(&mut self, replies: Vec<Value>) -> Result<()> {
        let mut replies = replies.into_iter();
        let needed = number(replies.next())?;
        let reached = number(replies.next())?;
        self.expected_replicas = needed;
        if reached >= needed {
            return Ok(());
        }
        Err(Error::Unavailable(format!(
            "{reached} of the {needed} replicas needed are keeping up; if one has gone for good, set --replicas"
        )))
    }

    /// After `CONFIG SET appendonly yes`, a crash forgets every write until a rewrite has ended.
    /// Redis reports that one like any other: it is known by what came before, or by having no file
    /// worth rewriting.
    fn awaits_first_file(&mut self, info: &InfoDict) -> bool {
        let field = |name| info.get::<u64>(name);
        let is_rewriting =
            ["aof_rewrite_in_progress", "aof_rewrite_scheduled"].map(field).contains(&Some(1));
        let looks_new = field("aof_base_size") == Some(0)
            && field("aof_current_size") < Some(SMALLEST_REWRITTEN);
        let awaits = is_rewriting && (self.lacks_file || looks_new);
        self.lacks_file = awaits || field("aof_enabled") == Some(0);
        awaits
    }
}

/// A missing reply counts as zero.
fn number(reply: Option<Value>) -> Result<u64> {
    Ok(u64::from_redis_value(reply.unwrap_or(Value::Int(0)).extract_error()?)?)
}

/// How this Redis could forget an order, and the fix.
fn volatility(settings: &Settings) -> Option<String> {
    let mut faults = Vec::new();
    for (name, safe, otherwise) in SETTINGS {
        match settings.get(name) {
            // The `volatile-*` policies evict only keys that expire, and no item's keys do.
            Some(value) if value == safe || value.starts_with("volatile-") => {}
            Some(value) => {
                faults.push(format!("{name} is {value}, so {otherwise} (CONFIG SET {name} {safe})"))
            }
            None => faults.push(format!("it does not show {name}, which must be {safe}")),
        }
    }
    (!faults.is_empty()).then(|| {
        format!(
            "this Redis could oversell: {}. Change that, in redis.conf too, or accept the risk \
             with --allow-volatile",
            faults.join("; ")
        )
    })
}
