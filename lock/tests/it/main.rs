//! The lock crate against real servers.

#![allow(clippy::unwrap_used)]

/// Makes each of these `async fn(Bed)` a test on each of these back ends.
macro_rules! on_back_ends {
    ([$($kind:ident),+] $cases:tt) => { $(on_back_ends!($kind $cases);)+ };
    ($kind:ident [$($case:ident),+ $(,)?]) => {
        mod $kind {
            $(#[tokio::test]
            async fn $case() {
                crate::in_time(super::$case(crate::bed::Bed::$kind().await)).await;
            })+
        }
    };
}

mod bed;
mod clusters;
mod conformance;
mod examples;
mod faults;
mod interop;
mod redlock;
mod security;
mod stores;
mod usage;

/// Turns a hang into a failure.
async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(std::time::Duration::from_secs(90), work).await.unwrap()
}

/// Shows that two clients share a lock: one waits for the other, is noticed, and is woken.
async fn hand_over(name: &str, from: &baton_lock::Locks, to: &baton_lock::Locks) {
    let (from, to) = (from.with_ttl(bed::LONG_TTL), to.with_ttl(bed::LONG_TTL));
    let first = from.lock(name).await.unwrap();
    let token = first.token();
    let give_way = async {
        first.wanted().await;
        first.release().await.unwrap();
    };
    let (second, ()) = in_time(async { tokio::join!(to.lock(name), give_way) }).await;
    let second = second.unwrap();
    assert!(second.token() > token);
    second.release().await.unwrap();
}
