//! The locks of the articles, with their faults kept. **Do not copy these.**
//!
//! Each works until its holder is slow, frozen or cut off. None renews, none tells its holder of
//! a loss, and none gives a token with which the resource could turn a stale holder away.

mod etcd;
mod redis;
mod zookeeper;

pub(super) use self::etcd::LeasePerLock;
pub(super) use self::redis::RedisLock;
pub(super) use self::zookeeper::ZkRecipe;

/// Where a lock lives in etcd or ZooKeeper: under the URL's prefix, if it has one.
fn path_of(url: &baton_common::url::StoreUrl, name: &str) -> String {
    if url.path.is_empty() { format!("/{name}") } else { format!("/{}/{name}", url.path) }
}
