//! The testbed itself, and `baton-common`'s watchdog and connections against what it starts.

#![allow(clippy::unwrap_used)]

mod etcd_connection;
mod proxy;
mod redis_connection;
mod security;
mod servers;
mod watchdog;

fn parsed(url: impl AsRef<str>) -> baton_common::url::StoreUrl {
    url.as_ref().parse().unwrap()
}
