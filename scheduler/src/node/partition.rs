//! Which node should own which jobs. Every node works out the same answer from the same members.
//!
//! Each function has partitions of its own, shared among only the nodes that have it. Commands and
//! HTTP jobs have one set, shared among all.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Job;
use crate::progress::SessionId;
use crate::store::{Folder, Keys};

const PARTITIONS: u8 = 64;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Partition {
    function: Option<Arc<str>>,
    index: u8,
}

/// What a live node says about itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub name: String,
    pub functions: Vec<String>,
    pub joined_at: Timestamp,
    /// A draining node owns nothing, but its runs are alive.
    pub draining: bool,
}

impl Partition {
    pub fn of(job: &Job) -> Self {
        let index = stable_hash(job.name.as_bytes()) % u64::from(PARTITIONS);
        Self { function: job.action.function().map(Arc::from), index: index as u8 }
    }

    pub fn lock_name(&self, keys: &Keys) -> String {
        let function = self.function.as_deref().unwrap_or_default();
        keys.key(Folder::Locks, &format!("partition-{:02}{function}", self.index))
    }
}

/// The partitions of `function`, or of commands and HTTP jobs, that fall to `me`.
///
/// Members take turns, oldest first, to pick their favourite of those that are left. So shares
/// differ by at most one, and most partitions stay put when a node joins or leaves.
pub(crate) fn share_of<'a>(
    me: SessionId,
    function: Option<&str>,
    members: impl IntoIterator<Item = (SessionId, &'a Member)>,
) -> Vec<Partition> {
    let able =
        |member: &Member| function.is_none_or(|f| member.functions.iter().any(|own| own == f));
    let mut pickers: Vec<SessionId> = members
        .into_iter()
        .filter_map(|(id, member)| (!member.draining && able(member)).then_some(id))
        .collect();
    pickers.sort_unstable();
    let mut left: Vec<u8> = (0..PARTITIONS).collect();
    let mut mine = Vec::new();
    for &picker in pickers.iter().cycle() {
        left.sort_by_cached_key(|index| {
            stable_hash(&[&picker.to_le_bytes()[..], &[*index]].concat())
        });
        let Some(index) = left.pop() else { break };
        if picker == me {
            mine.push(Partition { function: function.map(Arc::from), index });
        }
    }
    mine
}

/// The same on every machine and in every version, as the standard library's hash is not.
fn stable_hash(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn member(functions: &[&str], draining: bool) -> Member {
        let functions = functions.iter().map(ToString::to_string).collect();
        Member { name: String::new(), functions, joined_at: Timestamp::UNIX_EPOCH, draining }
    }

    fn shares(function: Option<&str>, members: &[Member]) -> Vec<Vec<Partition>> {
        (0..members.len() as i64).map(|me| share_of(me, function, (0..).zip(members))).collect()
    }

    #[test]
    fn every_partition_has_one_owner_and_shares_are_even() {
        for count in [1, 2, 3, 7, 30] {
            let shares = shares(None, &vec![member(&[], false); count]);
            let all: Vec<_> = shares.iter().flatten().collect();
            assert_eq!((all.len(), all.iter().collect::<HashSet<_>>().len()), (64, 64));
            assert!(shares.iter().all(|share| (0..=1).contains(&(share.len() - 64 / count))));
        }
    }

    #[test]
    fn a_node_that_drains_or_lacks_the_function_gets_none() {
        let members = [member(&["f"], true), member(&["g"], false), member(&["f", "g"], false)];
        let sizes = |function| shares(function, &members).iter().map(Vec::len).collect::<Vec<_>>();
        assert_eq!((sizes(Some("f")), sizes(None)), (vec![0, 0, 64], vec![0, 32, 32]));
    }

    #[test]
    fn most_partitions_stay_put_when_a_node_joins() {
        let [before, after] = [5, 6].map(|count| shares(None, &vec![member(&[], false); count]));
        let kept = before.iter().zip(&after).flat_map(|(a, b)| a.iter().filter(|p| b.contains(p)));
        assert!(kept.count() > 40);
    }
}
