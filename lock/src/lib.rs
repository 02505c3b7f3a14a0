//! Fair, fenced distributed locks on Redis, Redlock, etcd and ZooKeeper, behind one API.
//!
//! ```
//! # async fn work(_token: u64) -> Result<(), baton_lock::Error> { Ok(()) }
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), baton_lock::Error> {
//! let locks = baton_lock::connect("memory://").await?; // or redis://, etcd://, zk://, ...
//! let guard = locks.lock("item:42").await?;
//! tokio::select! {
//!     done = work(guard.token()) => done?,
//!     why = guard.lost() => return Err(why.into()),
//! }
//! guard.release().await?; // dropping it releases too
//! # Ok(()) }
//! ```
//!
//! - **Fair.** Waiters are served in order and woken by the store. Tasks of one process queue
//!   locally, so order is first-come within a process and round-robin among processes.
//! - **Renewed.** A [`Guard`] is kept alive until it is released. If the store cannot be reached,
//!   the guard is [lost](Guard::lost) before anyone else can be granted the lock.
//! - **Fenced.** No lock can stop a holder that is frozen in the middle of its work. Each grant
//!   has a rising [token](Guard::token), and [`fence`] checks it at the resource.
//! - **Safe to cancel.** Drop any future or guard at any point: a background task cleans up.
//!
//! Locks are not reentrant: a task that asks for a name it holds waits for itself.
//!
//! | Feature | URLs | Default |
//! |---|---|---|
//! | `memory` | `memory://` | yes |
//! | `redis` | `redis://`, `rediss://`, `redis+sentinel://H1,H2/MASTER`, `redis+cluster://H1,H2` | yes |
//! | `redlock` | `redlock://H1,H2,H3` | no |
//! | `etcd` | `etcd://H1,H2/PREFIX` (needs `protoc` to build) | no |
//! | `zookeeper` | `zk://H1,H2/PREFIX` | no |

#![warn(missing_docs)]
// The back ends share helpers, and a build with only some of them uses only some of those.
#![cfg_attr(
    not(all(feature = "etcd", feature = "memory", feature = "redlock", feature = "zookeeper")),
    allow(dead_code)
)]

mod connect;
mod error;
pub mod fence;
mod guard;
mod hold;
mod line;
mod locks;
mod metrics;
mod store;
mod terms;
mod turn;

pub use baton_common::url::StoreUrl;

pub use crate::connect::connect;
pub use crate::error::{Error, Lost, StoreError};
pub use crate::guard::Guard;
pub use crate::locks::Locks;
pub use crate::store::{Holder, Status};
