//! What the crate does with bad input, odd runtimes and long stretches of time.

use std::time::{Duration, Instant};

use baton_lock::{Error, Lost, connect};
use futures_util::future::try_join_all;
use tokio::runtime::Builder;

use crate::bed::{Bed, SHORT_TTL};

#[tokio::test]
async fn a_bad_url_name_or_ttl_is_refused_with_its_cause() {
    let locks = connect("memory://").await.unwrap();
    for (outcome, cause) in [
        (connect("localhost:6379").await.map(drop), "must start with"),
        (locks.lock("baton-lock:x").await.map(drop), "reserved"),
        (locks.lock("").await.map(drop), "not 0"),
        (locks.inspect(&"x".repeat(5000)).await.map(drop), "not 5000"),
        (locks.with_ttl(Duration::ZERO).lock("a").await.map(drop), "50ms to 24h"),
        (locks.with_ttl(Duration::MAX).try_lock("a").await.map(drop), "50ms to 24h"),
    ] {
        assert!(matches!(&outcome, Err(Error::Invalid(why)) if why.contains(cause)), "{outcome:?}");
    }
    let unlimited = locks.with_max_hold(Duration::MAX);
    unlimited.lock_timeout("a", Duration::MAX).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn memory_stores_are_separate_unless_they_share_a_name() {
    let (ours, theirs) = (connect("memory://").await.unwrap(), connect("memory://").await.unwrap());
    let guards = (ours.try_lock("a").await.unwrap(), theirs.try_lock("a").await.unwrap());
    assert_ne!(guards.0.issuer(), guards.1.issuer());
}

/// Blocks the test's only thread, as a long pause of the whole process would.
fn freeze(duration: Duration) {
    std::thread::sleep(duration);
}

#[tokio::test]
async fn timers_that_keep_running_late_cause_no_drift() {
    let ttl = SHORT_TTL * 2;
    let locks = connect("memory://").await.unwrap().with_ttl(ttl);
    let guard = locks.lock("a").await.unwrap();
    for _ in 0..4 {
        // Past each renewal's time, but within the deadline.
        freeze(ttl * 4 / 10);
        let woke = Instant::now();
        let deadline = guard.renewed().await.unwrap();
        let full = ttl * 9 / 10;
        assert!((woke + full..=Instant::now() + full).contains(&deadline));
    }
}

#[tokio::test]
async fn a_guard_that_was_frozen_past_its_deadline_is_lost_at_once_and_stays_lost() {
    let locks = connect("memory://").await.unwrap().with_ttl(Duration::from_millis(500));
    let guard = locks.lock("a").await.unwrap();
    freeze(guard.time_left());
    assert_eq!(guard.check(), Err(Lost::Expired));
    assert_eq!(guard.refresh().await, Err(Lost::Expired.into()));
    assert!(locks.lock("a").await.unwrap().token() > guard.token());
    assert_eq!(guard.lost().await, Lost::Expired);
}

#[tokio::test]
async fn ten_thousand_waiting_tasks_are_served_in_order() {
    let locks = connect("memory://").await.unwrap();
    let mut turns = Vec::new();
    for _ in 0..10_000 {
        let locks = locks.clone();
        turns.push(tokio::spawn(async move { locks.lock("a").await.unwrap().token() }));
    }
    assert!(try_join_all(turns).await.unwrap().is_sorted());
}

#[test]
fn a_guard_can_be_dropped_on_any_thread_and_after_its_runtime() {
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    let first = runtime();
    let bed = first.block_on(Bed::redis());
    let locks = first.block_on(bed.client()).with_ttl(SHORT_TTL);
    let guard = first.block_on(locks.lock(&bed.name)).unwrap();
    std::thread::spawn(|| drop(guard)).join().unwrap();
    first.block_on(bed.becomes_clean());

    let take = |name| first.block_on(locks.lock(name)).unwrap();
    let (dropped, kept, released) = (take(&bed.name), take("kept"), take("released"));
    drop(first);
    drop(dropped);
    runtime().block_on(async {
        let outcome = crate::in_time(released.release()).await;
        assert!(matches!(outcome, Err(Error::Closed | Error::Lost(_))), "{outcome:?}");
        assert_eq!(locks.lock("another").await.unwrap_err(), Error::Closed);
        assert_eq!(kept.lost().await, Lost::Expired);
        bed.becomes_clean().await;
    });
}
