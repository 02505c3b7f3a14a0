//! Private Redis, etcd and ZooKeeper servers to pause, kill and cut off.
//!
//! Everything here is a real process on a free loopback port, with a temporary folder. Both go
//! when the value is dropped, and also after Ctrl-C, a panic or SIGKILL.
//!
//! ```no_run
//! # async fn example() -> baton_testbed::Result<()> {
//! use baton_testbed::{Proxy, Redis};
//!
//! let redis = Redis::start().await?;
//! let link = Proxy::start(redis.addr()).await?;
//! let url = redis.url_via(&link); // for the client under test
//! link.black_hole();
//! redis.restart().await?;
//! link.heal();
//! # Ok(()) }
//! ```

mod error;
mod etcd;
mod port;
mod process;
mod program;
mod proxy;
mod quorum;
mod redis;
mod sandbox;
mod security;
mod server;
mod usage;
mod wait;
mod zookeeper;

pub use baton_common::watchdog::Signal;

pub use self::error::{Error, Result};
pub use self::etcd::{Etcd, EtcdCluster};
pub use self::port::free_addr;
pub use self::process::Process;
pub use self::program::find_program;
pub use self::proxy::{Proxy, Traffic};
pub use self::quorum::{Quorum, Voter};
pub use self::redis::{Redis, RedisCluster, RedisSentinel};
pub use self::sandbox::temp_dir;
pub use self::security::{Login, Secrets, Security, Transport};
pub use self::server::Server;
pub use self::usage::Usage;
pub use self::wait::{Outcome, eventually};
pub use self::zookeeper::{ZooKeeper, ZooKeeperEnsemble};
