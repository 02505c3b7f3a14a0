use super::*;
use crate::faults::Fault;
use crate::run::{FORMAT, Manifest, Workload};
use crate::summary::Summary;
use crate::verdict::Status;

const TOKENS: &str = "tokens rise from grant to grant";

struct Case {
    plan: Plan,
    holds: Vec<Hold>,
    faults: Vec<faults::Record>,
}

/// The `nth` of several holders that take turns, from `100 * (nth + 1)` µs for 50 µs.
fn hold(nth: u64) -> Hold {
    let at = 100 * (nth + 1);
    Hold {
        node: nth as usize,
        task: Some(nth as u32),
        lock: 1,
        asked_us: at - 10,
        answered_us: at,
        answer: Answer::Granted,
        token: Some(nth + 1),
        valid_until_us: at + 50,
        gave_up_us: None,
        released_us: Some(at + 50),
        unfenced_read: nth,
        fenced_read: Some(nth),
        wrote_us: Some(at + 40),
        fenced_accepted: true,
    }
}

fn fault(fault: Fault, began_us: u64, healed_us: u64) -> faults::Record {
    faults::Record {
        fault,
        node: None,
        began_us,
        healed_us,
        offset_us: 0,
        took_effect: true,
        evidence: String::new(),
    }
}

fn plan() -> Plan {
    Plan {
        title: String::new(),
        tasks: 3,
        rate: None,
        log_writes: None,
        has_tokens: true,
        is_fenced: true,
        failover_can_overlap: true,
    }
}

/// Saves a run of ten seconds with a TTL of one, and judges it as `loadtest check` would.
fn summary_of(holds: &[Hold], faults: &[faults::Record]) -> Summary {
    let folder = baton_testbed::temp_dir().unwrap();
    let history = History::create(folder.path()).unwrap();
    let (format, workload, ttl_us, ended_us) = (FORMAT, Workload::Locks, 1_000_000, 10_000_000);
    let manifest = Manifest { format, workload, ttl_us, ended_us, ..Manifest::default() };
    history.save_json("manifest", &manifest).and(history.save_json(PLAN, &plan())).unwrap();
    history.save(HOLDS, holds).and(history.save("faults", faults)).unwrap();
    crate::judge::check(&history).unwrap()
}

/// Changes a faultless run of three holds, and returns its facts.
#[track_caller]
fn check(change: impl FnOnce(&mut Case), expected: &[&str]) -> Vec<(String, String)> {
    let mut case = Case { plan: plan(), holds: (0..3).map(hold).collect(), faults: vec![] };
    change(&mut case);
    let (checks, facts) = judge(&case.plan, case.holds, &case.faults);
    let failed = checks.iter().filter(|check| check.status == Status::Violated);
    assert_eq!(failed.map(|check| check.name.as_str()).collect::<Vec<_>>(), expected);
    facts
}

/// The first holder freezes after its read, and writes when the other two are done.
fn write_late(case: &mut Case) {
    (case.holds[0].wrote_us, case.holds[0].released_us) = (Some(900), Some(910));
    for (read, hold) in (0..).zip(&mut case.holds[1..]) {
        (hold.unfenced_read, hold.fenced_read) = (read, Some(read));
    }
}

#[test]
fn two_valid_guards_of_one_lock_are_caught() {
    check(|case| case.holds[0].valid_until_us = 201, &[ONE_HOLDER]);
    check(|case| case.holds[0].valid_until_us = 200, &[]);
    check(|case| case.holds.push(Hold { lock: 2, ..hold(0) }), &[]);
}

#[test]
fn only_a_failover_between_two_grants_excuses_their_overlap() {
    let overlap_under = |fault, failover_can_overlap| {
        move |case: &mut Case| {
            case.holds[0].valid_until_us = 220;
            case.faults.push(fault);
            case.plan.failover_can_overlap = failover_can_overlap;
        }
    };
    let facts = check(overlap_under(fault(Fault::Failover, 120, 180), true), &[]);
    assert!(facts.contains(&(FAILOVER_OVERLAPS.into(), "1".into())));
    check(overlap_under(fault(Fault::Failover, 120, 180), false), &[ONE_HOLDER]);
    check(overlap_under(fault(Fault::Failover, 10, 20), true), &[ONE_HOLDER]);
    check(overlap_under(fault(Fault::Failover, 300, 400), true), &[ONE_HOLDER]);
    check(overlap_under(fault(Fault::Partition, 120, 180), true), &[ONE_HOLDER]);
}

#[test]
fn a_token_that_repeats_or_falls_is_caught() {
    check(|case| case.holds[2].token = Some(2), &[TOKENS]);
    check(|case| case.holds[2].token = Some(1), &[TOKENS]);
    check(|case| (case.holds[2].token, case.holds[2].asked_us) = (Some(1), 0), &[TOKENS]);
}

#[test]
fn a_grant_that_reaches_a_frozen_node_too_late_raises_no_alarm() {
    let stale =
        Hold { answered_us: 220, valid_until_us: 220, token: Some(0), wrote_us: None, ..hold(0) };
    check(|case| case.holds.push(stale), &[]);
}

#[test]
fn a_fenced_counter_that_accepts_a_stale_write_is_caught() {
    check(write_late, &[FENCED_COUNTER]);
}

#[test]
fn a_refused_stale_write_passes_and_shows_what_the_unfenced_counter_lost() {
    let facts = check(|case| _ = (write_late(case), case.holds[0].fenced_accepted = false), &[]);
    assert_eq!(facts, [(UNFENCED_LOSSES.into(), "2".into()), (FENCED_REFUSALS.into(), "1".into())]);
}

#[test]
fn a_lock_without_fencing_answers_for_the_unfenced_counter() {
    check(|case| case.plan.is_fenced = false, &[]);
    check(|case| _ = (write_late(case), case.plan.is_fenced = false), &[UNFENCED_COUNTER]);
}

#[test]
fn a_guard_that_outlasts_a_shorter_one_after_it_is_still_caught() {
    let mut holds: Vec<_> = (0..3).map(hold).collect();
    holds[0].valid_until_us = 301;
    assert_eq!(guards::one_at_a_time(&plan(), &holds, &[]).0.violations, 2);
}

#[test]
fn busy_answers_after_a_fault_are_not_work_resumed() {
    let at = |answer| Hold { answer, answered_us: 5_000_000, ..hold(1) };
    let resumed = |answer| {
        let summary = summary_of(&[hold(0), at(answer)], &[fault(Fault::Pause, 500, 2_000_000)]);
        summary.check("work resumed after healing").unwrap().status
    };
    assert_eq!([Answer::Granted, Answer::Busy].map(resumed), [Status::Held, Status::Violated]);
}

#[test]
fn one_lock_that_is_refused_at_the_close_is_stuck_though_others_work() {
    let closed_with = |answers: &[Answer]| {
        let closing = answers.iter().map(|&answer| Hold { answer, lock: 2, ..Hold::default() });
        let summary = summary_of(&closing.chain([hold(0)]).collect::<Vec<_>>(), &[]);
        assert_eq!(summary.total.count, 1, "a closing try is not work");
        summary.check(NONE_STUCK).unwrap().status
    };
    assert_eq!(closed_with(&[Answer::Busy]), Status::Violated);
    assert_eq!(closed_with(&[Answer::Unavailable, Answer::Granted]), Status::Held);
    assert_eq!(closed_with(&[Answer::Unavailable]), Status::Unmade);
}
