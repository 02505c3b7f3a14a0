//! What every back end does when the network, another client or an operator gets in the way.

use std::time::Duration;

use baton_lock::{Error, Lost};
use baton_testbed::{Proxy, eventually};
use tokio::time::{Instant, sleep};

use crate::bed::{Bed, SHORT_TTL, Store, metric};

on_back_ends!([redis, redlock, etcd, zookeeper] [
    an_acquire_whose_reply_is_lost_gives_one_grant_and_one_token,
    a_release_sent_again_leaves_the_next_holder_alone,
    an_acquire_that_arrives_after_its_clean_up_leaves_no_orphan,
    overlapping_requests_to_a_far_store_leave_no_orphan,
    a_holder_rides_out_failed_renewals,
    a_holder_that_is_cut_off_is_told_before_anyone_else_is_granted,
    a_waiter_that_missed_the_release_still_wakes,
    a_holder_still_hears_of_waiters_after_its_link_has_mended,
    dead_waiters_are_all_skipped_within_one_ttl,
    a_waiter_whose_place_expired_does_not_report_success,
    an_unreachable_store_is_not_busy_timed_out_or_lost,
    an_outage_refuses_only_the_waiters_whose_own_ttl_it_outlasts,
    a_holder_is_told_when_an_operator_deletes_its_key,
    a_release_or_refresh_reports_a_lock_that_is_already_gone,
]);

/// Gets the session, the script and the name's folder into place, so that a fault meets the request
/// that it is meant for.
async fn warm_up(bed: &Bed, locks: &baton_lock::Locks) {
    locks.lock(&bed.name).await.unwrap().release().await.unwrap();
    bed.becomes_clean().await;
}

async fn an_acquire_whose_reply_is_lost_gives_one_grant_and_one_token(bed: Bed) {
    let ((ours, links), observer) = (bed.proxied_client().await, bed.client().await);
    warm_up(&bed, &ours).await;
    links.each(Proxy::drop_replies);
    let first_seen = async {
        let holder = async || observer.inspect(&bed.name).await.unwrap().holder;
        let holder = eventually("the request applies", holder).await;
        links.are_disturbed().await;
        links.each(Proxy::heal);
        holder
    };
    let (guard, first_seen) = tokio::join!(ours.lock(&bed.name), first_seen);
    let (guard, status) = (guard.unwrap(), observer.inspect(&bed.name).await.unwrap());
    assert_eq!((status.holder.unwrap().id, status.waiters), (first_seen.id, 0));
    assert!(first_seen.token.is_none_or(|token| token == guard.token()));
    guard.release().await.unwrap();
    bed.becomes_clean().await;
}

async fn a_release_sent_again_leaves_the_next_holder_alone(bed: Bed) {
    let ((ours, links), theirs) = (bed.proxied_client().await, bed.client().await);
    let guard = ours.lock(&bed.name).await.unwrap();
    let waiter = bed.queue_up(&ours, &theirs).await;
    guard.wanted().await;
    links.each(Proxy::drop_replies);
    drop(guard);
    let next = waiter.await.unwrap();
    links.are_disturbed().await;
    links.each(Proxy::heal);
    ours.shutdown().await;
    next.refresh().await.unwrap();
    next.release().await.unwrap();
}

async fn an_acquire_that_arrives_after_its_clean_up_leaves_no_orphan(bed: Bed) {
    let (ours, links) = bed.proxied_client().await;
    // It keeps the session alive, and with it any orphan.
    let bystander = ours.lock(&format!("bystander-{}", &bed.name[4..])).await.unwrap();
    warm_up(&bed, &ours).await;
    links.each(Proxy::hold_open_connections);
    tokio::select! {
        got = ours.lock(&bed.name) => panic!("a request that is held back gave {got:?}"),
        () = async { tokio::join!(links.are_disturbed(), sleep(Duration::from_millis(50))).0 } => {}
    }
    ours.shutdown().await;
    links.each(Proxy::heal);
    // Nothing announces a request that was refused, so allow it time to do harm.
    sleep(Duration::from_millis(300)).await;
    bed.becomes_clean().await;
    bystander.release().await.unwrap();
}

async fn overlapping_requests_to_a_far_store_leave_no_orphan(bed: Bed) {
    let (ours, links) = bed.proxied_client().await;
    links.each(|proxy| proxy.delay(Duration::from_millis(4)));
    let bystander = format!("bystander-{}", &bed.name[4..]);
    let keep_a_batch_in_flight = async {
        let guard = ours.lock(&bystander).await.unwrap();
        loop {
            let _ = guard.refresh().await;
            guard.check().unwrap();
        }
    };
    let give_up_at_every_stage = async {
        let mut last_token = 0;
        for patience_ms in 1..=16 {
            let _ = ours.lock_timeout(&bed.name, Duration::from_millis(patience_ms)).await;
            let guard = ours.lock(&bed.name).await.unwrap();
            assert!(std::mem::replace(&mut last_token, guard.token()) < guard.token());
        }
        bed.becomes_clean().await;
    };
    tokio::select! {
        () = keep_a_batch_in_flight => {}
        () = give_up_at_every_stage => {}
    }
}

async fn a_holder_rides_out_failed_renewals(bed: Bed) {
    let (ours, links) = bed.proxied_client().await;
    let guard = ours.with_ttl(SHORT_TTL * 2).lock(&bed.name).await.unwrap();
    links.each(Proxy::cut);
    // ZooKeeper's client holds a request until it has reconnected.
    let refreshed = tokio::time::timeout(SHORT_TTL / 4, guard.refresh()).await;
    assert!(matches!(refreshed, Err(_) | Ok(Err(Error::Unavailable(_)))), "{refreshed:?}");
    let deadline = guard.deadline();
    links.each(Proxy::heal);
    while Instant::now().into_std() < deadline {
        guard.renewed().await.unwrap();
    }
    guard.release().await.unwrap();
}

async fn a_holder_that_is_cut_off_is_told_before_anyone_else_is_granted(bed: Bed) {
    let ((ours, links), theirs) = (bed.proxied_client().await, bed.client().await);
    let guard = ours.with_ttl(SHORT_TTL).lock(&bed.name).await.unwrap();
    let mut waiter = bed.queue_up(&bed.client().await, &theirs).await;
    links.each(Proxy::black_hole);
    tokio::select! {
        biased;
        why = guard.lost() => assert_eq!(why, Lost::Expired),
        next = &mut waiter => panic!("{guard:?} and {next:?} overlapped"),
    }
    let next = waiter.await.unwrap();
    assert!(next.token() > guard.token());
    links.each(Proxy::heal);
    assert_eq!(guard.release().await, Err(Lost::Expired.into()));
    ours.shutdown().await;
    next.refresh().await.unwrap();
    assert_eq!(metric(&theirs, "contended_total"), 1);
}

async fn a_waiter_that_missed_the_release_still_wakes(bed: Bed) {
    let ((ours, links), theirs) = (bed.proxied_client().await, bed.client().await);
    let guard = theirs.lock(&bed.name).await.unwrap();
    let waiter = bed.queue_up(&theirs, &ours).await;
    links.each(Proxy::cut);
    guard.release().await.unwrap();
    links.each(Proxy::heal);
    waiter.await.unwrap().release().await.unwrap();
}

async fn a_holder_still_hears_of_waiters_after_its_link_has_mended(bed: Bed) {
    let ((ours, links), theirs) = (bed.proxied_client().await, bed.client().await);
    let guard = ours.lock(&bed.name).await.unwrap();
    // The read that follows a reconnection could account for one piece of news, but not for all.
    for round in 0..3 {
        tokio::select! {
            got = theirs.lock(&bed.name) => panic!("a held lock gave {got:?}"),
            () = guard.wanted() => {}
        }
        eventually("the holder knows that the waiter left", async || !guard.has_waiters()).await;
        if round == 0 {
            links.each(Proxy::cut);
            links.each(Proxy::heal);
            links.are_disturbed().await;
            eventually("the holder reconnects", async || guard.refresh().await).await;
        }
    }
}

async fn dead_waiters_are_all_skipped_within_one_ttl(bed: Bed) {
    let (holder, survivor) = (bed.client().await, bed.client().await);
    let guard = holder.lock(&bed.name).await.unwrap();
    let mut doomed = Vec::new();
    for _ in 0..6 {
        let (locks, links) = bed.proxied_client().await;
        doomed.push((bed.queue_up(&holder, &locks.with_ttl(SHORT_TTL)).await, links));
    }
    let waiter = bed.queue_up(&holder, &survivor).await;
    for (waiter, links) in &doomed {
        links.each(Proxy::cut);
        waiter.abort();
    }
    let died = Instant::now();
    guard.release().await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
    // A TTL for each would be six. The rest is room for a busy machine.
    assert!(died.elapsed() < SHORT_TTL * 4, "{:?}", died.elapsed());
}

async fn a_waiter_whose_place_expired_does_not_report_success(bed: Bed) {
    let ((ours, links), theirs) = (bed.proxied_client().await, bed.client().await);
    let guard = theirs.lock(&bed.name).await.unwrap();
    let waiters = async || theirs.inspect(&bed.name).await.unwrap().waiters;
    let (ours, name) = (ours.with_ttl(SHORT_TTL), bed.name.clone());
    let waiter = tokio::spawn(async move { ours.lock(&name).await });
    eventually("the waiter is queued", async || waiters().await == 1).await;
    links.each(Proxy::black_hole);
    eventually("its place expires", async || waiters().await == 0).await;
    guard.release().await.unwrap();
    let usurper = theirs.lock(&bed.name).await.unwrap();
    links.each(Proxy::heal);

    eventually("it gives up or queues again", async || {
        waiter.is_finished() || waiters().await == 1
    })
    .await;
    let (gave_up, token) = (waiter.is_finished(), usurper.token());
    usurper.release().await.unwrap();
    match waiter.await.unwrap() {
        Ok(late) => assert!(!gave_up && late.token() > token),
        Err(error) => assert!(matches!(error, Error::Unavailable(_)), "{error}"),
    }
}

async fn an_unreachable_store_is_not_busy_timed_out_or_lost(bed: Bed) {
    let (ours, links) = bed.proxied_client().await;
    let (ours, name) = (ours.with_ttl(Duration::from_millis(500)), &bed.name);
    links.each(Proxy::cut);
    for outcome in [
        ours.try_lock(name).await.map(drop),
        ours.lock(name).await.map(drop),
        ours.lock_timeout(name, SHORT_TTL).await.map(drop),
        ours.lock_retrying(name, 2, Duration::ZERO).await.map(drop),
        ours.inspect(name).await.map(drop),
    ] {
        assert!(matches!(outcome, Err(Error::Unavailable(_))), "{outcome:?}");
    }
    links.each(Proxy::heal);
    let ours = ours.with_ttl(SHORT_TTL);
    eventually("the client recovers", async || ours.try_lock(name).await.map(drop)).await;
}

async fn an_outage_refuses_only_the_waiters_whose_own_ttl_it_outlasts(bed: Bed) {
    let (patient, links) = bed.proxied_client().await;
    links.each(Proxy::cut);
    let hasty = async {
        let refused = patient.with_ttl(Duration::from_millis(100)).lock(&bed.name).await;
        links.each(Proxy::heal);
        refused
    };
    let (refused, granted) = tokio::join!(biased; hasty, patient.lock(&bed.name));
    assert!(matches!(refused, Err(Error::Unavailable(_))), "{refused:?}");
    granted.unwrap().release().await.unwrap();
}

async fn a_holder_is_told_when_an_operator_deletes_its_key(bed: Bed) {
    let locks = bed.client().await;
    // Redis has no watch, so there the next renewal finds out.
    let is_watched = matches!(bed.store, Store::Etcd(_) | Store::ZooKeeper(_));
    let locks = if is_watched { locks } else { locks.with_ttl(SHORT_TTL * 2) };
    let guard = locks.lock(&bed.name).await.unwrap();
    bed.evict().await;
    assert_eq!(guard.lost().await, Lost::Revoked);
    drop(guard);
    bed.becomes_clean().await;
}

async fn a_release_or_refresh_reports_a_lock_that_is_already_gone(bed: Bed) {
    let locks = bed.client().await;
    let guard = locks.lock(&bed.name).await.unwrap();
    bed.evict().await;
    assert_eq!(guard.release().await, Err(Lost::Revoked.into()));
    let guard = locks.lock(&bed.name).await.unwrap();
    bed.evict().await;
    assert_eq!(guard.refresh().await, Err(Lost::Revoked.into()));
}
