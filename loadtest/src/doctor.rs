//! `loadtest doctor`: whether this machine can make a fair run, and how to mend it if not.
//!
//! Each server is really started, since a program can be installed and still not run.

use std::net::{Ipv4Addr, TcpListener};

use baton_common::causes;
use baton_common::cli::raise_file_limit;
use baton_testbed::{Etcd, Redis, ZooKeeper, find_program};
use console::style;
use nix::sys::statvfs::statvfs;
use serde::Serialize;

use crate::text;

/// Ten thousand connections, and a few to spare.
const ENOUGH_FILES: u64 = 10_240;
/// etcd's quota, and as much again for Redis and the histories.
const ENOUGH_DISK: u64 = 4 << 30;
const OLDEST_REDIS: u32 = 7;
const SALE_PORT: u16 = 8080;

/// Everything that was checked.
#[derive(Serialize)]
pub struct Diagnosis {
    /// Whether `loadtest demo` can run.
    pub ready: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    subject: &'static str,
    ok: bool,
    /// What needs it, if not every run does.
    only_for: Option<&'static str>,
    /// What was found, or else what is wrong and how to mend it.
    detail: String,
}

type Outcome = Result<String, Box<dyn std::error::Error + Send + Sync>>;

/// Makes every check, whichever of them fail.
pub async fn examine() -> Diagnosis {
    let (redis, etcd, zookeeper) = tokio::join!(redis(), etcd(), zookeeper());
    let checks = [
        ("Redis", None, redis),
        ("etcd", None, etcd),
        ("ZooKeeper", Some("--backend zk and its lessons"), zookeeper),
        ("wrk", Some("the articles' wrk line"), wrk()),
        ("port 8080", Some("loadtest up"), sale_port()),
        ("open files", Some("thousands of connections"), open_files()),
        ("disk", Some("long runs"), disk()),
        ("build", Some("figures worth quoting"), build()),
    ];
    let findings = Vec::from(checks.map(|(subject, only_for, outcome)| Finding {
        subject,
        only_for,
        ok: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|error| causes(&*error)),
    }));
    Diagnosis {
        ready: findings.iter().all(|finding| finding.ok || finding.only_for.is_some()),
        findings,
    }
}

impl std::fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for Finding { subject, ok, only_for, detail } in &self.findings {
            let (mark, scope) = match only_for {
                _ if *ok => (style("ok").green(), String::new()),
                Some(purpose) => (style("warn").yellow(), format!(" (needed only for {purpose})")),
                None => (style("FAIL").red(), String::new()),
            };
            writeln!(f, "{mark:<5} {subject:<11} {detail}{scope}")?;
        }
        write!(f, "\n{}", if self.ready { "Ready for `loadtest demo`." } else { "Not ready." })
    }
}

async fn redis() -> Outcome {
    let info: String = Redis::start().await?.query(&["INFO", "server"]).await?;
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
    let version = field("valkey_version:").or(field("redis_version:")).unwrap_or_default();
    match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        Some(OLDEST_REDIS..) => Ok(format!("{version} starts and answers")),
        _ => {
            Err(format!("{version} is too old; put Redis {OLDEST_REDIS} or later first on PATH")
                .into())
        }
    }
}

async fn etcd() -> Outcome {
    let etcd = Etcd::start().await?;
    let status = etcd.client().await?.call(async |mut client| client.status().await).await?;
    Ok(format!("{} starts and answers", status.version()))
}

async fn zookeeper() -> Outcome {
    let answer = ZooKeeper::start().await?.ask("srvr").await?;
    let version = answer.split([' ', '-', ',']).nth(2).unwrap_or_default();
    Ok(format!("{version} starts and answers"))
}

fn wrk() -> Outcome {
    Ok(find_program("wrk")?.display().to_string())
}

fn sale_port() -> Outcome {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, SALE_PORT)) {
        Ok(_) => Ok("free".to_owned()),
        Err(error) => {
            Err(format!("{error}; `lsof -i :{SALE_PORT}` shows who has it, or give --listen")
                .into())
        }
    }
}

fn open_files() -> Outcome {
    let limit = raise_file_limit()?;
    let found = format!("up to {}", text::count(limit));
    if limit >= ENOUGH_FILES {
        return Ok(found);
    }
    Err(format!("{found}; raise the hard limit, as root, with `ulimit -Hn {ENOUGH_FILES}`").into())
}

fn disk() -> Outcome {
    let folder = std::env::temp_dir();
    let space = statvfs(&folder)
        .map_err(|error| format!("{}: {error}; set TMPDIR to a folder", folder.display()))?;
    #[allow(clippy::useless_conversion, reason = "the count is narrower on macOS")]
    let free = u64::from(space.blocks_available()) * space.fragment_size();
    let found = format!("{} free in {}", indicatif::HumanBytes(free), folder.display());
    if free >= ENOUGH_DISK {
        Ok(found)
    } else {
        Err(format!("{found}; make room, or set TMPDIR").into())
    }
}

fn build() -> Outcome {
    if cfg!(debug_assertions) {
        return Err("not optimised; run `make build`, and use target/release/loadtest".into());
    }
    Ok("optimised".to_owned())
}
