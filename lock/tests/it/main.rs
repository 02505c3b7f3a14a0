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
mod conformance;

/// Turns a hang into a failure.
async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(std::time::Duration::from_secs(90), work).await.unwrap()
}
