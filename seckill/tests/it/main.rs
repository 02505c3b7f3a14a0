//! The real executable, as several processes, against real stores.
#![allow(clippy::unwrap_used)]

mod api;
mod cli;
mod failover;
mod faults;
mod harness;
mod notify;
mod safety;
mod selling;
mod textbook;

/// Makes a test of each named function, for each strategy that promises not to oversell.
macro_rules! for_each_safe_strategy {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            crate::for_each_safe_strategy!(@ $test: batched fenced sharded global script);
        }
    )+};
    (@ $test:ident: $($strategy:ident)+) => {$(
        #[tokio::test]
        async fn $strategy() {
            super::$test(stringify!($strategy)).await;
        }
    )+};
}
use for_each_safe_strategy;
