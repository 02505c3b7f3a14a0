//! Jobs that are async functions of the program that embeds the scheduler.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};

use super::{Failure, Invocation, within};

type Function = dyn Fn(Invocation) -> BoxFuture<'static, Result<(), String>> + Send + Sync;

/// The functions that a node can run, by name. A node claims no job whose function it lacks.
#[derive(Clone, Default)]
pub struct Functions(BTreeMap<String, Arc<Function>>);

impl Functions {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function. An error or a panic fails the run. Its future is dropped at the job's
    /// timeout, and when the node loses its lease.
    #[must_use]
    pub fn with<F, E>(
        mut self,
        name: impl Into<String>,
        function: impl Fn(Invocation) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        let boxed = move |call| function(call).map_err(|error| format!("{error:#}")).boxed();
        self.0.insert(name.into(), Arc::new(boxed));
        self
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) async fn run(
        &self,
        name: &str,
        call: Invocation,
        timeout: Option<Duration>,
    ) -> Result<(), Failure> {
        let work = async {
            let function =
                self.0.get(name).ok_or_else(|| format!("no function is named {name}"))?;
            function(call).await
        };
        within(timeout, AssertUnwindSafe(work).catch_unwind())
            .await?
            .unwrap_or_else(|_| Err("the function panicked".to_owned()))
            .map_err(Failure::Failed)
    }
}

impl fmt::Debug for Functions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}
