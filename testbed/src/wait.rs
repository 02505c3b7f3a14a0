//! Waiting on conditions, never for a fixed time.

use std::time::{Duration, Instant};

use futures_util::future::select_ok;

use crate::{Error, Result};

/// Long enough for a Java server to start on an overloaded machine.
const LIMIT: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// Asks `probe` until it gives `true`, `Some` or `Ok`, and returns the value.
///
/// # Panics
/// After a minute, naming `what`. It is an assertion, for tests.
pub async fn eventually<O: Outcome>(what: &str, mut probe: impl AsyncFnMut() -> O) -> O::Value {
    let mut patience = Patience::new(what);
    loop {
        match probe().await.into_result() {
            Ok(value) => return value,
            Err(last) => {
                if let Err(error) = patience.pause().await {
                    panic!("{error}; the last answer was {last}");
                }
            }
        }
    }
}

/// An answer that [`eventually`] understands.
pub trait Outcome {
    /// What it holds once the condition is true.
    type Value;

    /// The value, or a description of what came instead.
    fn into_result(self) -> std::result::Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn into_result(self) -> std::result::Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_result(self) -> std::result::Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: std::fmt::Debug> Outcome for std::result::Result<T, E> {
    type Value = T;

    fn into_result(self) -> std::result::Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Polls `probe` until it says yes. An error counts as no, since servers come and go.
pub(crate) async fn until<F>(what: &str, probe: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let mut patience = Patience::new(what);
    while !probe().await.unwrap_or(false) {
        patience.pause().await?;
    }
    Ok(())
}

/// The first of several members to pass `probe`. A frozen one holds up no other.
pub(crate) async fn first<'a, M, F>(
    what: &str,
    members: Vec<&'a M>,
    probe: impl Fn(&'a M) -> F,
) -> Result<&'a M>
where
    F: Future<Output = Result<bool>>,
{
    let probe = &probe;
    let mut polls = Vec::new();
    for member in members {
        polls.push(Box::pin(async move { until(what, || probe(member)).await.map(|()| member) }));
    }
    if polls.is_empty() {
        return Err(Error::TimedOut { what: what.to_owned(), waited: Duration::ZERO });
    }
    Ok(select_ok(polls).await?.0)
}

/// The pauses of one polling loop: short at first, and an error once they add up to the limit.
pub(crate) struct Patience {
    what: String,
    since: Instant,
}

impl Patience {
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), since: Instant::now() }
    }

    pub async fn pause(&mut self) -> Result<()> {
        let waited = self.since.elapsed();
        if waited > LIMIT {
            return Err(Error::TimedOut { what: std::mem::take(&mut self.what), waited: LIMIT });
        }
        tokio::time::sleep((waited / 8).clamp(Duration::from_millis(1), LONGEST_PAUSE)).await;
        Ok(())
    }
}
