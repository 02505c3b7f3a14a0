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
