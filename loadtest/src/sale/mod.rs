//! The `sale` workload: a crowd buys over HTTP, and what it was told is held against what was stored.
//!
//! It uses only the public API, so it can judge any server that speaks it. It assumes that nobody
//! else buys, restocks or cancels its items.

mod buyers;
mod check;
mod config;
mod drops;
pub(crate) mod forced;
mod history;
mod inbox;
pub(crate) mod live;
mod made_up;
mod shelf;

use std::sync::Arc;
use std::time::Duration;

pub use baton_seckill::Strategy;
use url::{Position, Url};

use self::buyers::Buyers;
pub use self::check::NO_OVERSELL;
pub(crate) use self::check::examine;
pub use self::config::Config;
pub use self::forced::with_paused_holder;
use self::history::{SETUP, Setup};
use self::inbox::Inbox;
pub(crate) use self::made_up::make_up;
use self::shelf::Shelf;
use crate::http::{Engine, Load, Target};
use crate::run::{LONGEST_RUN, Run, Workload};
use crate::scratch::Scratch;
use crate::stack::Stack;
use crate::summary::Summary;
use crate::{Error, Result, faults, judge};

/// On private servers the items are `item1`, `item2` and so on.
const ITEM: &str = "item";

/// Runs the workload under the seeded faults of `config`.
pub async fn run(config: &Config) -> Result<Summary> {
    // With no added work, a node is inside its critical section too briefly to be seen there.
    let is_visible = !config.work.is_zero();
    let script = async |stack: &Stack| match is_visible {
        true => faults::seeded_with(stack, async |node| forced::at_work(stack, node).await).await,
        false => faults::seeded(stack).await,
    };
    run_with(config, script).await
}

/// Runs the workload beside a script of faults.
pub async fn run_with(
    config: &Config,
    script: impl AsyncFnOnce(&Stack) -> Result<()>,
) -> Result<Summary> {
    config.validate()?;
    let run =
        Run::begin(Workload::Sale, &config.options, &config.applicable_faults(), config.flags())?;
    let setup = match config.target.is_empty() {
        true => on_private_servers(config, &run, script).await?,
        false => on_targets(config, &run, script).await?,
    };
    run.history().save_json(SETUP, &setup)?;
    judge::conclude(run).await
}

async fn on_private_servers(
    config: &Config,
    run: &Run,
    script: impl AsyncFnOnce(&Stack) -> Result<()>,
) -> Result<Setup> {
    let setup = config.setup(run.duration());
    let inbox = setup.notifies.then(|| Inbox::open(run)).transpose()?;
    let token = format!("{:032x}", fastrand::u128(..));
    let arguments = {
        let (config, token) = (config.clone(), token.clone());
        let inbox = inbox.as_ref().map(|inbox| inbox.url.clone());
        move |node: &_| config.node_arguments(node, &token, inbox.as_deref())
    };
    let stack = Stack::start(run, &config.backends(), arguments).await?;
    let targets: Vec<Target> = stack.addrs().into_iter().map(Target::from).collect();
    let shelf = Shelf::new(base_url(&targets[0]), Some(&token), ITEM.to_owned(), setup);
    shelf.stock_up().await?;

    let setup = sell(config, &stack, &shelf, targets, script).await?;
    if let Some(inbox) = &inbox {
        inbox.wait_for(setup.orders).await;
    }
    drop(stack);
    inbox.map(Inbox::close).transpose()?;
    Ok(setup)
}

async fn on_targets(
    config: &Config,
    run: &Run,
    script: impl AsyncFnOnce(&Stack) -> Result<()>,
) -> Result<Setup> {
    let stack = Stack::external(run)?;
    let mut targets = Vec::new();
    for url in &config.target {
        targets.push(resolve(url).await?);
    }
    let mut scratch = Scratch::new();
    let shelf = || {
        let (token, prefix) = (config.admin_token.as_deref(), format!("{}-", scratch.name));
        Shelf::new(base_url(&targets[0]), token, prefix, config.setup(run.duration()))
    };
    let (shelf, to_clear) = (shelf(), shelf());
    scratch.on_drop(async move || to_clear.remove().await);
    shelf.stock_up().await?;
    sell(config, &stack, &shelf, targets, script).await
}

/// Applies the load, then reads back what the server holds.
async fn sell(
    config: &Config,
    stack: &Stack,
    shelf: &Shelf,
    targets: Vec<Target>,
    script: impl AsyncFnOnce(&Stack) -> Result<()>,
) -> Result<Setup> {
    let run = stack.run();
    let buyers = Arc::new(Buyers::new(config, run, shelf)?);
    let Config { connections, rate, timeout, .. } = *config;
    let load = Load { targets, connections, rate, timeout, duration: LONGEST_RUN };
    let engine = Engine::connect(&load).await?;
    let script = async |stack: &Stack| {
        script(stack).await?;
        // On a busy machine a short run could be over before its first request.
        while buyers.issued() == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        if config.purchases().is_some() {
            run.ended().await;
        }
        Ok(())
    };
    let load = engine.drive(run.clock(), run.end_token(), Arc::clone(&buyers));
    let driven = stack.during(script, load).await?;
    buyers.tries.finish()?;

    run.stage("reading the orders back");
    // Even a server that stored every try would list fewer.
    let most_orders = (u64::from(buyers.issued()) + 1_000) * (u64::from(config.retries()) + 3);
    let (orders, unread) = match shelf.read_back(run.history(), most_orders).await {
        Ok(orders) => (orders, None),
        Err(Error::Setup(why)) => (0, Some(why)),
        Err(other) => return Err(other),
    };
    Ok(Setup { purchases: buyers.issued(), orders, driven, unread, ..shelf.setup.clone() })
}

/// Picks the address that answers, since `localhost` often names two and the server has one.
async fn resolve(url: &Url) -> Result<Target> {
    let reach = async {
        let addrs = url.socket_addrs(|| None)?;
        let connect = tokio::net::TcpStream::connect(&addrs[..]);
        tokio::time::timeout(Duration::from_secs(10), connect).await??.peer_addr()
    };
    Ok(Target {
        addr: reach.await.map_err(|cause| Error::Setup(format!("cannot reach {url}: {cause}")))?,
        host: url[Position::BeforeHost..Position::AfterPort].to_owned(),
        prefix: url.path().trim_end_matches('/').to_owned(),
    })
}

fn base_url(target: &Target) -> String {
    format!("http://{}{}", target.host, target.prefix)
}
