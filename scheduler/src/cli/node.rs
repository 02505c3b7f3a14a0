//! `scheduler node`: a node, and the HTTP server beside it.

use std::future::ready;
use std::sync::Arc;

use baton_common::cli::{raise_file_limit, shutdown_signal};
use baton_common::http::{AdminToken, listen, ops_routes, serve};
use baton_common::url::StoreUrl;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::args::{NodeArgs, Strategy};
use crate::{Error, Functions, Node, Settings, api, textbook};

pub(super) async fn run(
    url: &StoreUrl,
    args: NodeArgs,
    functions: Functions,
) -> anyhow::Result<()> {
    if args.strategy == Strategy::Textbook && !args.allow_unsafe {
        let why = "the textbook strategy can run a job twice; give --allow-unsafe to see it do so";
        return Err(Error::invalid(why).into());
    }
    raise_file_limit()?;
    // Commands run as our user, and could otherwise read our environment through /proc.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)?;
    let settings = Settings {
        name: args.name.unwrap_or_else(|| Settings::default().name),
        lease_ttl: args.lease_ttl,
        max_commands: args.max_commands,
        max_tasks: args.max_tasks,
        clock_offset: args.clock_offset,
        functions,
    };
    let node = Node::connect(url, settings).await?;
    let shutdown = shutdown_signal()?;

    // The server outlasts the drain, so that it can be watched.
    let drained = CancellationToken::new();
    let mut server = None;
    if let Some(address) = args.listen {
        let routes = routes(&node, &AdminToken::new(args.admin_token.as_deref()), &shutdown)?;
        server = Some(tokio::spawn(serve(listen(address)?, routes, drained.clone())));
    }
    // On a worker thread, a node wakes its runs and its connection without a system call.
    match args.strategy {
        Strategy::Batched => tokio::spawn(node.run(shutdown)).await??,
        Strategy::Textbook => tokio::spawn(textbook::run(node, shutdown)).await?,
    }
    drained.cancel();
    if let Some(server) = server {
        server.await?;
    }
    Ok(())
}

fn routes(
    node: &Node,
    admin: &AdminToken,
    shutdown: &CancellationToken,
) -> anyhow::Result<axum::Router> {
    let mut registry = Registry::default();
    node.register_metrics(&mut registry);
    let (health, shutdown) = (Arc::clone(&node.0.health), shutdown.clone());
    let readiness = move || {
        ready(if shutdown.is_cancelled() {
            Err("the node is draining".into())
        } else {
            health.check()
        })
    };
    let operations = ops_routes(Arc::new(registry), api::openapi()?, readiness);
    Ok(operations.merge(api::routes(node.client(), admin)))
}
