//! Asking every server, and counting until a majority has decided.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::StoreError;
use crate::store::redis::{Reply, Server};

/// What the servers that have answered so far said.
#[derive(Default)]
pub struct Votes {
    pub ayes: usize,
    pub noes: usize,
    pub highest_token: u64,
    pub wanted: bool,
    pub ask_again: Option<Duration>,
}

impl Votes {
    pub fn of(replies: &[Reply], counts: impl Fn(u64, bool) -> bool) -> Self {
        let mut votes = Self::default();
        for reply in replies {
            match *reply {
                Reply::Holder { token, wanted, is_new } if counts(token, is_new) => {
                    votes.ayes += 1;
                    votes.highest_token = votes.highest_token.max(token);
                    votes.wanted |= wanted;
                }
                Reply::Waiting { ask_again } => {
                    votes.noes += 1;
                    votes.ask_again = votes.ask_again.into_iter().chain([ask_again]).min();
                }
                Reply::Holder { .. } | Reply::Absent => votes.noes += 1,
            }
        }
        votes
    }
}

pub fn majority(servers: usize) -> usize {
    servers / 2 + 1
}

/// An answer that a majority of so many `servers` gave, as far as `gist` tells answers apart.
pub fn agreed<T, G: Eq>(answers: &[T], servers: usize, gist: impl Fn(&T) -> G) -> Option<&T> {
    let backers = |answer| answers.iter().filter(|other| gist(other) == gist(answer)).count();
    answers.iter().find(|answer| backers(answer) >= majority(servers))
}

/// Collects answers from at least a majority, until they decide the matter. Past a majority, it does
/// not wait for a server that is known to be failing.
pub async fn from_majority<'a, T, F: Future<Output = Result<T, StoreError>>>(
    servers: &'a [Server],
    ask: impl Fn(&'a Server) -> F,
    is_decided: impl Fn(&[T]) -> bool,
) -> Result<Vec<T>, StoreError> {
    let (needed, mut answers, mut healthy) = (majority(servers.len()), Vec::new(), 0);
    let mut pending = FuturesUnordered::new();
    for server in servers {
        let (is_healthy, request) = (!server.is_failing(), ask(server));
        healthy += usize::from(is_healthy);
        pending.push(async move { (is_healthy, request.await) });
    }
    while answers.len() < needed || (healthy > 0 && !is_decided(&answers)) {
        let (was_healthy, answer) = pending.next().await.ok_or_else(StoreError::silent)?;
        healthy -= usize::from(was_healthy);
        match answer {
            Ok(answer) => answers.push(answer),
            Err(cause) if answers.len() + pending.len() < needed => {
                return Err(StoreError::new(format_args!("no majority of the servers: {cause}")));
            }
            Err(_) => {}
        }
    }
    Ok(answers)
}
