//! The load generator itself: beside wrk, which records nothing, and on a very large history.

use std::process::Command;
use std::time::{Duration, Instant};

use baton_testbed::{Process, Redis, find_program, free_addr, temp_dir};
use hyper::Method;
use serde::Deserialize;

use super::{Bench, Case, Sample, Target};
use crate::http::Client;
use crate::run::{History, Options};
use crate::verdict::Verdict;
use crate::{Error, Result, sale, stack};

const RATE: &str = "requests/s";
const MEDIAN: &str = "p50 ms";
const TOKEN: &str = "bench";
const CONNECTIONS: usize = 100;
const AMPLE: u64 = 100_000_000;
const LARGE_HISTORY: u32 = 10_000_000;

pub async fn suite(bench: &mut Bench) -> Result<()> {
    // wrk counts in whole seconds.
    let duration = Duration::from_secs(bench.duration().as_secs().max(1));
    let cases = [
        ("selling", "One node selling to new buyers, 100 connections", AMPLE),
        ("sold-out", "One node sold out, 100 connections; wrk repeats one prebuilt request", 1),
    ];
    for (name, title, stock) in cases {
        let case = Case::new(name, title)
            .target(Target::at_least(RATE, "loadtest", 0.9, "wrk"))
            .target(Target::within(MEDIAN, "loadtest", 0.15, "wrk"));
        let measure = async |contender: &str| measure(contender, stock, duration).await;
        bench.compare(case, &["loadtest", "wrk"], measure).await?;
    }

    let title = "Ten million made-up sales checked, beside making them at the rate measured here";
    let case = Case::new("large-history", title)
        .target(Target::at_most("seconds", "check", 1.0, "make"))
        .target(Target::under("peak MiB", "check", 1024.0))
        .once();
    let measure = async |contender: &str| match contender {
        "check" => check_large_history().await,
        _ => {
            let rate = measure("loadtest", AMPLE, duration).await?.get(RATE).unwrap_or_default();
            Ok(Sample::new().with("seconds", f64::from(LARGE_HISTORY) / rate))
        }
    };
    bench.compare(case, &["check", "make"], measure).await
}

async fn measure(contender: &str, stock: u64, duration: Duration) -> Result<Sample> {
    let (redis, addr) = (Redis::start().await?, free_addr());
    let (redis_url, listen) = (redis.url(), addr.to_string());
    let args =
        ["seckill", "serve", "--redis", &redis_url, "--listen", &listen, "--admin-token", TOKEN];
    let _node = stack::launch(args, addr).await?;
    let url = format!("http://{addr}");
    let (rate, p50_us, p99_us) = match contender {
        "wrk" => wrk(&url, stock, duration).await?,
        _ => loadtest(&url, stock, duration).await?,
    };
    let ms = |us| us as f64 / 1e3;
    Ok(Sample::new().with(RATE, rate).with(MEDIAN, ms(p50_us)).with("p99 ms", ms(p99_us)))
}

/// The real workload, with its history recorded and checked.
async fn loadtest(url: &str, stock: u64, duration: Duration) -> Result<(f64, u64, u64)> {
    let folder = temp_dir()?;
    let out = Some(folder.path().to_owned());
    let summary = sale::run(&sale::Config {
        target: vec![url.parse().map_err(Error::setup)?],
        admin_token: Some(TOKEN.to_owned()),
        stock,
        connections: CONNECTIONS,
        options: Options { duration: Some(duration), out, ..Options::default() },
        ..sale::Config::default()
    })
    .await?;
    if summary.verdict != Verdict::Pass {
        return Err(Error::Setup(summary.reason()));
    }
    Ok((summary.total.per_second, summary.total.latency.p50_us, summary.total.latency.p99_us))
}

async fn wrk(url: &str, stock: u64, duration: Duration) -> Result<(f64, u64, u64)> {
    #[derive(Deserialize)]
    struct Figures {
        requests: u64,
        duration_us: u64,
        p50_us: u64,
        p99_us: u64,
    }
    // As long a name as loadtest gives its items.
    let (client, item) = (Client::new(Some(TOKEN)), "wrk-0123456789abcdef-01");
    let (item_url, buy_url) = (format!("{url}/items/{item}"), format!("{url}/seckill/{item}"));
    let terms = format!(r#"{{"stock":{stock},"notify":false}}"#);
    for (method, url, body) in
        [(Method::PUT, &item_url, &*terms), (Method::POST, &buy_url, r#"{"buyer":"first"}"#)]
    {
        let (status, _) = client.call(method, url, body.to_owned()).await?;
        if !status.is_success() {
            return Err(Error::Setup(format!("{url} answered {status}")));
        }
    }

    let folder = temp_dir()?;
    let script = folder.path().join("wrk.lua");
    std::fs::write(&script, include_str!("wrk.lua"))?;
    let mut command = Command::new(find_program("wrk")?);
    command.args(["-t1", &format!("-c{CONNECTIONS}"), &format!("-d{}s", duration.as_secs()), "-s"]);
    command.arg(script).arg(buy_url).arg(if stock == AMPLE { "new-buyers" } else { "one-buyer" });
    let wrk = Process::start(&command)?;
    tokio::time::sleep(duration).await;
    wrk.wait().await?;
    let log = wrk.log();
    let figures = serde_json::from_str(log.lines().last().unwrap_or_default());
    let Figures { requests, duration_us, p50_us, p99_us } =
        figures.map_err(|_| Error::Setup(format!("wrk failed: {log}")))?;
    Ok((requests as f64 * 1e6 / duration_us as f64, p50_us, p99_us))
}

/// Runs `loadtest check` as a process of its own, so that the memory is the checker's alone.
async fn check_large_history() -> Result<Sample> {
    let folder = temp_dir()?;
    sale::make_up(&History::create(folder.path())?, LARGE_HISTORY)?;
    let since = Instant::now();
    let check =
        Process::start(Command::new(std::env::current_exe()?).arg("check").arg(folder.path()))?;
    let mut peak_bytes = 0;
    while let Some(usage) = check.usage() {
        peak_bytes = peak_bytes.max(usage.resident_bytes);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    if !check.wait().await?.success() {
        return Err(Error::Setup(check.log()));
    }
    let peak_mib = (peak_bytes >> 20) as f64;
    Ok(Sample::new().with("seconds", since.elapsed().as_secs_f64()).with("peak MiB", peak_mib))
}
