//! Starts or finds the scheduler nodes, and gives them their jobs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use baton_common::url::StoreUrl;
use baton_scheduler::{Action, Client, HttpRequest, Job, Schedule};
use jiff::Timestamp;
use tokio::net::TcpListener;
use url::Host;

use super::history::Plan;
use super::witness::Names;
use super::{Config, ledger};
use crate::run::{Run, micros};
use crate::scratch::Scratch;
use crate::stack::{Backend, Launch, Stack, node_name};
use crate::text::flag_duration;
use crate::{Error, Result};

/// Time for every node to hear of a new job before any occurrence of it is expected.
const NOTICE: Duration = Duration::from_millis(200);
/// Attached nodes may be on other machines, whose clocks we do not control.
const REMOTE_CLOCK_ALLOWANCE: Duration = Duration::from_millis(250);

/// The nodes, and the URL under which they look for jobs.
pub(super) async fn stack(
    run: &Run,
    config: &Config,
    scratch: &mut Scratch,
) -> Result<(Stack, StoreUrl)> {
    let Some(theirs) = &config.etcd else {
        let config = config.clone();
        let stack = Stack::start(run, &[Backend::Etcd], move |node| {
            arguments(&config, node, &node.stores[0])
        })
        .await?;
        let url = stack.store_url(0).parse().map_err(Error::setup)?;
        return Ok((stack, url));
    };
    let unstarted = Stack::external(run)?;
    // A wrong address or password shows here, before there is anything to remove.
    Client::connect(theirs).await.map_err(Error::setup)?;
    if config.attach {
        let names = Names::new(&scratch.name, Vec::new());
        let jobs: Vec<_> = (0..config.jobs as usize).map(|job| names.job(job)).collect();
        let url = theirs.clone();
        scratch
            .on_drop(async move || Client::connect(&url).await?.remove_all(&jobs).await.map(drop));
        return Ok((unstarted, theirs.clone()));
    }
    let url = scratch.claim_prefix(theirs);
    let (config, secret) = (config.clone(), url.with_secrets());
    Ok((Stack::start(run, &[], move |node| arguments(&config, node, &secret)).await?, url))
}

pub(super) async fn node_names(config: &Config, client: &Client) -> Result<Vec<String>> {
    if !config.attach {
        return Ok((0..config.options.nodes).map(node_name).collect());
    }
    let nodes = client.nodes().await.map_err(Error::setup)?;
    if nodes.is_empty() {
        return Err(Error::setup("no scheduler node is running under that --etcd URL and prefix"));
    }
    Ok(nodes.into_iter().map(|node| node.name).collect())
}

/// The witness's socket, and the URL that jobs call.
pub(super) fn witness_address(config: &Config) -> Result<(TcpListener, String)> {
    let Some(url) = config.witness_url.as_ref().filter(|_| config.attach) else {
        let listener = baton_common::http::listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let url = format!("http://{}/", listener.local_addr()?);
        return Ok((listener, url));
    };
    // Any other host may be a name or a forwarded address that is not ours to bind.
    let address: IpAddr = match url.host() {
        Some(Host::Domain("localhost")) => Ipv4Addr::LOCALHOST.into(),
        Some(Host::Ipv4(ip)) if ip.is_loopback() => ip.into(),
        Some(Host::Ipv6(ip)) if ip.is_loopback() => ip.into(),
        Some(Host::Ipv6(_)) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let listener = baton_common::http::listen((address, url.port().unwrap_or(80)).into())?;
    let mut url = url.clone();
    // Port 0 asks the system to choose. Only a URL with no host could refuse the answer.
    let _ = url.set_port(Some(listener.local_addr()?.port()));
    Ok((listener, url.into()))
}

/// Spreads the jobs over one period, so that a fault at any moment meets some of them.
pub(super) async fn add_jobs(
    run: &Run,
    config: &Config,
    client: &Client,
    names: &Names,
    witness_url: &str,
) -> Result<Plan> {
    let every_us = micros(config.every) as i64;
    let soon_us = || (Timestamp::now().as_millisecond() + NOTICE.as_millis() as i64) * 1000;
    let (start_us, every_ms, count) = (soon_us(), every_us / 1000, i64::from(config.jobs));
    let anchors_us: Vec<_> =
        (0..count).map(|job| start_us + every_ms * job / count * 1000).collect();

    let mut jobs = Vec::new();
    for (number, &anchor_us) in anchors_us.iter().enumerate() {
        let anchor = Some(Timestamp::from_microsecond(anchor_us).map_err(Error::setup)?);
        let schedule = Schedule::Every { period: config.every, anchor };
        let job =
            Job::new(names.job(number), schedule, Action::Http(HttpRequest::post(witness_url)));
        jobs.push(Job { history: ledger::records_kept(config.every), ..job });
    }
    client.save(jobs).await.map_err(Error::setup)?;

    let expected_from_us = soon_us();
    let first_due =
        |anchor_us: i64| expected_from_us + (anchor_us - expected_from_us).rem_euclid(every_us);
    Ok(Plan {
        first_due_unix_us: anchors_us
            .into_iter()
            .map(|anchor_us| first_due(anchor_us).max(anchor_us))
            .collect(),
        every_us,
        last_due_unix_us: 0,
        origin_unix_us: run.clock().origin_unix_us(),
        nodes: names.nodes(),
        textbook: config.is_textbook(),
        late_us: micros(config.lateness()) as i64,
        clock_allowance_us: if config.attach { micros(REMOTE_CLOCK_ALLOWANCE) as i64 } else { 0 },
    })
}

fn arguments(config: &Config, node: &Launch, etcd: &str) -> Vec<String> {
    let is_last = node.index + 1 == config.options.nodes;
    let late_ms = if is_last { config.lateness().as_millis() as i64 } else { 0 };
    let mut arguments = vec![
        format!("BATON_ETCD={etcd}"),
        "scheduler".into(),
        "node".into(),
        format!("--name={}", node.name),
        format!("--listen={}", node.listen),
        format!("--lease-ttl={}", flag_duration(config.options.ttl)),
        format!("--clock-offset={}ms", node.clock_offset_ms - late_ms),
    ];
    if config.is_textbook() {
        arguments.extend(["--strategy=textbook".into(), "--allow-unsafe".into()]);
    }
    arguments
}
