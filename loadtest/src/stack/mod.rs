//! The stores and nodes of one run.
//!
//! Faults strike only what was started here. Everything is a real process on a loopback port, and
//! dies when the stack is dropped or this process ends, however it ends.

mod inject;
mod node;
mod store;

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::{try_join, try_join_all};
use parking_lot::Mutex;

use self::inject::Active;
use self::node::Node;
pub use self::node::{Launch, command, launch, node_name};
pub use self::store::Backend;
use self::store::Store;
use crate::faults::Fault;
use crate::http::Client;
use crate::run::{Run, require};
use crate::{Error, Result};

/// Private stores, and the nodes that use them.
pub struct Stack {
    run: Run,
    nodes: Vec<Node>,
    stores: Vec<Store>,
    active: Mutex<Vec<Active>>,
    client: Client,
}

impl Stack {
    /// Starts the stores, then as many nodes as the run asks for.
    ///
    /// `arguments` gives what follows `loadtest node`, at each start and restart. The run's faults
    /// decide the shape: stores are replicated only for `failover`, and nodes get proxies only for
    /// a fault on their link. A script that forces one of those must name it in the options too.
    pub(crate) async fn start(
        run: &Run,
        backends: &[Backend],
        arguments: impl Fn(&Launch) -> Vec<String> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut stack = if backends.is_empty() { Self::external(run)? } else { Self::empty(run) };
        run.stage("starting servers");
        let replicated = run.faults().contains(&Fault::Failover);
        let stores = backends.iter().map(|&backend| Store::start(backend, replicated));
        stack.stores = try_join_all(stores).await?;

        let arguments: node::Arguments = Arc::new(arguments);
        for index in 0..run.options().nodes {
            let (mut stores, mut link) = (Vec::new(), Vec::new());
            for store in &stack.stores {
                let (url, proxies) = match run.faults().iter().any(|fault| fault.is_on_link()) {
                    true => store.link().await?,
                    false => (store.url(), Vec::new()),
                };
                stores.push(url);
                link.extend(proxies);
            }
            let (name, listen) = (node_name(index), baton_testbed::free_addr());
            stack.nodes.push(Node {
                launch: Launch { index, name, stores, listen, clock_offset_ms: 0 },
                link,
                program: run.options().program.clone(),
                arguments: Arc::clone(&arguments),
                lives: Mutex::default(),
            });
        }
        try_join_all(stack.nodes.iter().map(|node| node.start(0))).await?;
        Ok(stack)
    }

    /// No stores and no nodes, for a run against servers that someone else started.
    pub(crate) fn external(run: &Run) -> Result<Self> {
        let message = "--faults strikes only servers that loadtest starts: drop it, or the URL";
        require(run.faults().is_empty(), message)?;
        Ok(Self::empty(run))
    }

    /// The run that this stack serves.
    pub(crate) fn run(&self) -> &Run {
        &self.run
    }

    /// How many operations so far were real work or true refusals.
    pub fn answers(&self) -> u64 {
        self.run.answers()
    }

    /// The direct URL of a store, in the order they were asked for.
    pub fn store_url(&self, store: usize) -> String {
        self.stores[store].url()
    }

    /// Where each node listens.
    pub fn addrs(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(|node| node.launch.listen).collect()
    }

    /// The sum of a node's samples of one metric, over all labels.
    pub(crate) async fn gauge(&self, node: usize, metric: &str) -> Result<f64> {
        metric_at(&self.client, self.node(node)?.launch.listen, metric).await
    }

    /// Whether a node says that it can work.
    pub(crate) async fn is_ready(&self, node: usize) -> bool {
        let Ok(node) = self.node(node) else { return false };
        node::is_ready(&self.client, node.launch.listen).await
    }

    /// All that a node has logged.
    pub(crate) fn log(&self, node: usize) -> String {
        self.node(node).map(Node::log).unwrap_or_default()
    }

    /// The nodes that are dead with no fault to explain it, and their last words.
    pub(crate) fn crashes(&self) -> Vec<String> {
        let faults = self.in_force();
        let is_untouched = |node: &&Node| faults.iter().all(|f| f.node != Some(node.launch.index));
        self.nodes.iter().filter(is_untouched).filter_map(Node::obituary).collect()
    }

    /// Runs `load` beside a `script` of faults, then heals everything.
    ///
    /// The run ends once its duration is up and the script is done, or sooner if the load
    /// returns. The load must return when the run has ended.
    pub(crate) async fn during<T>(
        &self,
        script: impl AsyncFnOnce(&Stack) -> Result<()>,
        load: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let run = &self.run;
        run.stage("");
        let began_us = run.clock().now();
        let conduct = async {
            let duration = async {
                tokio::time::sleep(run.duration()).await;
                Ok(())
            };
            let played =
                run.end_token().run_until_cancelled(try_join(script(self), duration)).await;
            run.end();
            run.mark_load(began_us, run.clock().now());
            run.stage("finishing");
            played.transpose().and(self.heal().await)
        };
        let load = async {
            let loaded = load.await;
            run.end();
            loaded
        };
        let (conducted, loaded) = tokio::join!(conduct, load);
        self.nodes.iter().for_each(|node| self.note_crash(node));
        conducted.and(loaded)
    }

    fn empty(run: &Run) -> Self {
        Self {
            run: run.clone(),
            nodes: Vec::new(),
            stores: Vec::new(),
            active: Mutex::default(),
            client: Client::new(None),
        }
    }

    fn node(&self, index: usize) -> Result<&Node> {
        let missing = || Error::Usage(format!("there is no {}", node_name(index)));
        self.nodes.get(index).ok_or_else(missing)
    }

    /// Call only when the node should be alive.
    fn note_crash(&self, node: &Node) {
        if let Some(obituary) = node.obituary() {
            self.run.record_crash(obituary);
        }
    }
}

impl Drop for Stack {
    /// Keeps the nodes' logs beside the history. They are an aid, so a failure here is no loss.
    fn drop(&mut self) {
        let folder = self.run.history().path().join("logs");
        for node in &self.nodes {
            let file = folder.join(format!("{}.log", node.launch.name));
            let _ = fs::create_dir_all(&folder).and_then(|()| fs::write(file, node.log()));
        }
    }
}

/// The sum of the samples of one metric of the server at `addr`, over all labels.
pub async fn metric_at(client: &Client, addr: SocketAddr, metric: &str) -> Result<f64> {
    let (_, page) = client.get(&format!("http://{addr}/metrics")).await?;
    let page = String::from_utf8_lossy(&page);
    let samples = page.lines().filter_map(|line| {
        let rest = line.strip_prefix(metric).filter(|rest| rest.starts_with([' ', '{']))?;
        rest.rsplit(' ').next()?.parse::<f64>().ok()
    });
    let missing = || Error::Setup(format!("the node at {addr} has no metric {metric}"));
    samples.reduce(|sum, sample| sum + sample).ok_or_else(missing)
}
