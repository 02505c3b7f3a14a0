//! The control room: the sale and the scheduler, running until Ctrl-C, on one live page.
//!
//! Buyers come in by the [`door`], which may be opened to a network. The presenter works at the
//! [`desk`], which never is. The [`conductor`] carries out the desk's commands on a [`session`] of
//! real processes, while the tasks in [`watch`] write what they see on the [`board`].

mod board;
mod conductor;
mod crowd;
mod desk;
mod door;
mod locks;
mod session;
mod watch;
mod web;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use baton_common::cli::parse_duration;
use baton_common::http::{listen, serve};
use tokio_util::sync::CancellationToken;

use self::board::Board;
use self::door::Invitation;
use self::session::{Session, Terms};
use crate::run::require;
use crate::sale::Strategy;
use crate::{Error, Result, cli};

/// Where the sale listens, and how the first one is set up.
#[derive(clap::Args, Clone)]
pub struct Config {
    /// Where the sale listens; 0.0.0.0:8080 opens it to the room. The page stays on loopback
    #[arg(long, env = "BATON_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDR")]
    listen: SocketAddr,
    /// The page's port [default: a free one]
    #[arg(long, value_name = "PORT")]
    page_port: Option<u16>,
    /// How the nodes sell at first
    #[arg(long, default_value = "batched", ignore_case = true)]
    strategy: Strategy,
    /// Units of item1 at first [default: ample]
    #[arg(long, value_name = "N")]
    stock: Option<u64>,
    /// How many nodes, each a sale server and a scheduler
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
    nodes: u8,
    /// The TTL of locks and leases
    #[arg(long, default_value = "2s", value_parser = parse_duration, value_name = "DUR")]
    ttl: Duration,
    /// After this many orders, an ample sale is judged and replaced, to bound memory and disk
    #[arg(long, default_value_t = 1_000_000, value_name = "N", value_parser = clap::value_parser!(u64).range(2..=5_000_000))]
    keep: u64,
}

/// Starts everything, prints its addresses, and serves until dropped.
pub async fn run(config: &Config, json: bool) -> Result<std::convert::Infallible> {
    let ttls = Duration::from_secs(2)..=Duration::from_secs(60);
    let is_a_lease = ttls.contains(&config.ttl) && config.ttl.subsec_nanos() == 0;
    require(is_a_lease, "--ttl must be whole seconds from 2s, etcd's shortest lease, to 60s")?;
    let door = listen(config.listen).map_err(|cause| {
        Error::Setup(format!("{cause}; choose another address, as in --listen 127.0.0.1:8081"))
    })?;
    let desk = listen((Ipv4Addr::LOCALHOST, config.page_port.unwrap_or(0)).into())?;
    let (invitation, page_addr) = (Invitation::to(door.local_addr()?)?, desk.local_addr()?);

    let terms = Terms { strategy: config.strategy, stock: config.stock, ..Terms::default() };
    let (session, opened) = Session::start(config, terms).await?;
    let board = Arc::new(Board::new(&session, &opened.0, invitation.clone()));
    let (commands, inbox) = baton_common::batch::queue(conductor::MOST_WAITING);
    let token = format!("{:032x}", rand::random::<u128>());

    let shutdown = CancellationToken::new();
    let desk_routes = desk::routes(Arc::clone(&board), commands, page_addr, &token);
    tokio::spawn(serve(desk, desk_routes, shutdown.clone()));
    tokio::spawn(serve(door, door::routes(Arc::clone(&board)), shutdown.clone()));
    let _serving = shutdown.drop_guard();

    // A browser sends no fragment to any server, so the token is in no log and no referrer.
    announce(&format!("http://{page_addr}/#{token}"), &invitation, json);
    Ok(conductor::conduct(config, &board, (session, opened), inbox).await)
}

fn announce(page: &str, invitation: &Invitation, json: bool) {
    let Invitation { here, elsewhere, .. } = invitation;
    if json {
        let sale = format!("http://{here}");
        let addresses = serde_json::json!({ "page": page, "sale": sale, "students": elsewhere });
        return cli::say(&addresses.to_string());
    }
    let students = match elsewhere.is_empty() {
        true => "this machine only; --listen 0.0.0.0:8080 lets the room in".to_owned(),
        false => elsewhere.join("  or  "),
    };
    cli::say(&format!(
        "Control room  {page}\n\
         Sale          http://{here}/\n\
         Students      {students}\n\
         Load it       wrk -t10 -c100 -d30s http://{here}/seckill/item1\n\
         Ctrl-C stops everything."
    ));
}
