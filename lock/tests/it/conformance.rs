//! What every back end does when nothing goes wrong.

use std::sync::Arc;
use std::time::Duration;

use baton_lock::{Error, Locks, Lost};
use baton_testbed::eventually;
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::bed::{Bed, SHORT_TTL, Store, metric};

on_back_ends!([memory, redis, redlock, etcd, zookeeper] [
    a_held_lock_is_busy_until_it_is_released,
    tasks_and_clients_exclude_each_other_and_tokens_rise,
    waiters_are_served_in_order_and_clients_take_turns,
    a_wait_that_times_out_leaves_the_queue,
    a_holder_hears_when_it_is_wanted_and_when_it_no_longer_is,
    a_holder_and_its_waiter_outlast_their_ttl,
    a_fixed_lease_ends_unless_it_is_refreshed,
    work_is_cancelled_at_the_longest_hold,
    counted_retries_give_up_or_get_through,
    names_of_any_shape_are_separate_locks,
    a_batch_of_the_longest_names_fits_the_store,
    a_shutdown_finishes_releases_and_fails_waiters,
    many_names_share_round_trips_and_leave_nothing_behind,
    a_future_dropped_at_any_point_leaves_nothing_behind,
]);

async fn a_held_lock_is_busy_until_it_is_released(bed: Bed) {
    let (ours, theirs, name) = (bed.client().await, bed.client().await, &bed.name);
    let first = ours.try_lock(name).await.unwrap();
    assert_eq!(ours.try_lock(name).await.unwrap_err(), Error::Busy);
    assert_eq!(theirs.try_lock(name).await.unwrap_err(), Error::Busy);
    let seen = theirs.inspect(name).await.unwrap().holder.unwrap();
    assert!(seen.token.is_none_or(|token| token == first.token()), "{seen:?} is not {first:?}");

    let (token, issuer) = (first.token(), first.issuer().to_owned());
    first.release().await.unwrap();
    let second = theirs.lock(name).await.unwrap();
    assert!(token < second.token() && second.token() < 1 << 53);
    assert_eq!(second.issuer(), issuer);

    drop(second);
    theirs.try_lock(name).await.unwrap().release().await.unwrap();
    assert_eq!(ours.inspect(name).await.unwrap(), Default::default());
}

async fn tasks_and_clients_exclude_each_other_and_tokens_rise(bed: Bed) {
    let clients = [bed.client().await, bed.client().await, bed.client().await];
    let log = Mutex::new(Vec::new());
    let task = async |locks: &Locks| {
        for _ in 0..10 {
            let guard = locks.lock(&bed.name).await.unwrap();
            log.lock().push(guard.token());
            sleep(Duration::from_millis(1)).await;
            log.lock().push(guard.token());
            guard.release().await.unwrap();
        }
    };
    join_all(clients.iter().cycle().take(9).map(task)).await;
    let log = log.into_inner();
    assert_eq!(log.len(), 180);
    assert!(log.chunks(2).all(|visit| visit[0] == visit[1]), "holders overlapped: {log:?}");
    assert!(log.iter().step_by(2).is_sorted_by(|a, b| a < b), "a token fell: {log:?}");
    bed.becomes_clean().await;
}

async fn waiters_are_served_in_order_and_clients_take_turns(bed: Bed) {
    let (a, b, c) = (bed.client().await, bed.client().await, bed.client().await);
    let guard = a.lock(&bed.name).await.unwrap();
    let order = Arc::new(Mutex::new(Vec::new()));
    let mut turns = Vec::new();
    for (label, observer, locks) in [("b1", &a, &b), ("b2", &b, &b), ("c1", &a, &c), ("b3", &b, &b)]
    {
        let (waiter, order) = (bed.queue_up(observer, locks).await, Arc::clone(&order));
        turns.push(tokio::spawn(async move {
            let _guard = waiter.await.unwrap();
            order.lock().push(label);
        }));
    }
    drop(guard);
    try_join_all(turns).await.unwrap();
    if let Store::Redlock(_) = bed.store {
        order.lock().retain(|label| label.starts_with('b'));
        assert_eq!(*order.lock(), ["b1", "b2", "b3"]);
    } else {
        assert_eq!(*order.lock(), ["b1", "c1", "b2", "b3"]);
    }
}

async fn a_wait_that_times_out_leaves_the_queue(bed: Bed) {
    let (ours, theirs, name) = (bed.client().await, bed.client().await, &bed.name);
    let guard = ours.lock(name).await.unwrap();
    for limit in [Duration::ZERO, Duration::from_millis(100)] {
        assert_eq!(theirs.lock_timeout(name, limit).await.unwrap_err(), Error::TimedOut);
        assert_eq!(ours.lock_timeout(name, limit).await.unwrap_err(), Error::TimedOut);
    }
    eventually("the queue is empty", async || ours.inspect(name).await.unwrap().waiters == 0).await;
    assert_eq!(metric(&theirs, r#"refused_total{reason="timed_out"}"#), 2);
    guard.release().await.unwrap();
    bed.becomes_clean().await;
}

async fn a_holder_hears_when_it_is_wanted_and_when_it_no_longer_is(bed: Bed) {
    let (ours, theirs) = (bed.client().await, bed.client().await);
    let guard = ours.lock(&bed.name).await.unwrap();
    assert!(!guard.has_waiters());
    for locks in [&theirs, &ours] {
        tokio::select! {
            got = locks.lock(&bed.name) => panic!("a held lock gave {got:?}"),
            () = guard.wanted() => {}
        }
        eventually("the holder knows that the waiter left", async || !guard.has_waiters()).await;
    }

    let next = bed.queue_up(&ours, &theirs).await;
    let last = bed.queue_up(&ours, &bed.client().await).await;
    drop(guard);
    let (next, last) = futures_util::future::select(next, last).await.factor_first();
    next.unwrap().wanted().await;
    let last = last.await.unwrap();
    eventually("the last holder is not wanted", async || !last.has_waiters()).await;
}

async fn a_holder_and_its_waiter_outlast_their_ttl(bed: Bed) {
    let ours = bed.client().await.with_ttl(SHORT_TTL);
    let guard = ours.lock(&bed.name).await.unwrap();
    let waiter = bed.queue_up(&ours, &bed.client().await.with_ttl(SHORT_TTL)).await;
    let first_deadline = guard.deadline();
    while guard.renewed().await.unwrap() < first_deadline + SHORT_TTL * 3 / 2 {
        assert!(guard.time_left() <= SHORT_TTL * 9 / 10);
    }
    assert!(!waiter.is_finished() && guard.has_waiters());
    guard.release().await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
}

async fn a_fixed_lease_ends_unless_it_is_refreshed(bed: Bed) {
    let locks = bed.client().await.with_ttl(SHORT_TTL).with_fixed_lease();
    let guard = locks.lock(&bed.name).await.unwrap();
    let first_deadline = guard.deadline();
    sleep(SHORT_TTL / 10).await;
    guard.refresh().await.unwrap();
    let deadline = guard.deadline();
    assert!(deadline > first_deadline);

    let next = bed.client().await.lock(&bed.name).await.unwrap();
    assert!(Instant::now().into_std() >= deadline);
    assert_eq!((guard.check(), guard.time_left()), (Err(Lost::Expired), Duration::ZERO));
    assert_eq!(guard.refresh().await, Err(Lost::Expired.into()));
    assert_eq!(guard.release().await, Err(Lost::Expired.into()));
    next.release().await.unwrap();
}

async fn work_is_cancelled_at_the_longest_hold(bed: Bed) {
    let locks = bed.client().await;
    let limited = locks.with_max_hold(Duration::from_millis(100));
    let stuck = limited.run(&bed.name, async |_| std::future::pending::<()>().await).await;
    assert_eq!(stuck, Err(Lost::HeldTooLong.into()));
    assert_eq!(locks.run(&bed.name, async |guard| guard.name().len()).await, Ok(bed.name.len()));
    assert_eq!(metric(&locks, r#"lost_total{reason="held_too_long"}"#), 1);
    assert_eq!((metric(&locks, "hold_seconds_count"), metric(&locks, "held")), (2, 0));
}

async fn counted_retries_give_up_or_get_through(bed: Bed) {
    let (ours, theirs, pause) = (bed.client().await, bed.client().await, Duration::from_millis(10));
    let guard = ours.lock(&bed.name).await.unwrap();
    let began = Instant::now();
    assert_eq!(theirs.lock_retrying(&bed.name, 4, pause).await.unwrap_err(), Error::Busy);
    assert!(began.elapsed() >= pause * (1 + 2 + 4));

    let release_later = async { drop((sleep(pause * 5).await, guard)) };
    let (retried, ()) = tokio::join!(theirs.lock_retrying(&bed.name, 20, pause), release_later);
    retried.unwrap().release().await.unwrap();
}

async fn names_of_any_shape_are_separate_locks(bed: Bed) {
    let (ours, theirs) = (bed.client().await, bed.client().await);
    let long = "长".repeat(1000);
    let endings =
        ["", "/b", "%2Fb", "/", " b\r\n", "{x}", "}{", "=1;", "库存🔒", "\0", "/..", &long];
    let mut names = endings.map(|ending| format!("{}{ending}", bed.name)).to_vec();
    names.extend([".", "..", "zookeeper", "%baton", "/native/path"].map(str::to_owned));
    let guards = try_join_all(names.iter().map(|name| ours.try_lock(name))).await.unwrap();
    for name in &names {
        assert_eq!(theirs.try_lock(name).await.unwrap_err(), Error::Busy, "{name}");
    }
    try_join_all(guards.into_iter().map(|guard| guard.release())).await.unwrap();
    bed.becomes_clean().await;
}

async fn a_batch_of_the_longest_names_fits_the_store(bed: Bed) {
    let locks = bed.client().await;
    // Where names are paths, escaping makes these three times as long.
    let name = |number| format!("{:%<4096}", format!("{}-{number}", bed.name));
    let names: Vec<_> = (0..70).map(name).collect();
    // The second time, the names' folders are there and the batch goes as one.
    for _ in 0..2 {
        let guards = try_join_all(names.iter().map(|name| locks.try_lock(name))).await.unwrap();
        try_join_all(guards.into_iter().map(|guard| guard.release())).await.unwrap();
    }
}

async fn a_shutdown_finishes_releases_and_fails_waiters(bed: Bed) {
    let (ours, theirs) = (bed.client().await, bed.client().await);
    let (dropped, kept) = (format!("{}-dropped", bed.name), format!("{}-kept", bed.name));
    let _blocker = theirs.lock(&bed.name).await.unwrap();
    let guards = (ours.lock(&dropped).await.unwrap(), ours.lock(&kept).await.unwrap());
    let close = async {
        let is_queued = async || theirs.inspect(&bed.name).await.unwrap().waiters == 1;
        eventually("the waiter is queued", is_queued).await;
        drop(guards.0);
        ours.shutdown().await;
    };
    let (waited, ()) = tokio::join!(ours.lock(&bed.name), close);
    assert_eq!(waited.unwrap_err(), Error::Closed);
    assert_eq!(ours.try_lock(&dropped).await.unwrap_err(), Error::Closed);
    assert_eq!(theirs.inspect(&dropped).await.unwrap().holder, None);
    assert_eq!(theirs.inspect(&bed.name).await.unwrap().waiters, 0);
    guards.1.refresh().await.unwrap();
}

async fn many_names_share_round_trips_and_leave_nothing_behind(bed: Bed) {
    let locks = bed.client().await;
    let names: Vec<_> = (0..1000).map(|number| format!("{}-{number}", bed.name)).collect();
    let guards = try_join_all(names.iter().map(|name| locks.lock(name))).await.unwrap();
    assert_eq!(metric(&locks, "held"), 1000);
    let round_trips = metric(&locks, "round_trips_total");
    assert!(round_trips < 500, "{round_trips} round trips");
    try_join_all(guards.into_iter().map(|guard| guard.release())).await.unwrap();
    bed.becomes_clean().await;
}

async fn a_future_dropped_at_any_point_leaves_nothing_behind(bed: Bed) {
    let (ours, theirs) = (bed.client().await, bed.client().await);
    for patience in 0..120 {
        let rival = match patience % 3 {
            0 => Some(theirs.lock(&bed.name).await.unwrap()),
            _ => None,
        };
        let cycle = async { ours.lock(&bed.name).await.unwrap().release().await.unwrap() };
        let turns_of_the_runtime = async {
            for _ in 0..patience * patience / 40 {
                tokio::task::yield_now().await;
            }
            drop(rival);
        };
        tokio::select! {
            () = cycle => {}
            () = turns_of_the_runtime => {}
        }
    }
    bed.becomes_clean().await;
    assert!(timeout(SHORT_TTL * 30, theirs.lock(&bed.name)).await.unwrap().is_ok());
    assert_eq!(metric(&ours, "held"), 0);
}
