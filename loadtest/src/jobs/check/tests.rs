use super::*;
use crate::faults::Fault;
use crate::jobs::history::{PLAN, RECORDS, STARTS};
use crate::run::{FORMAT, Manifest};
use crate::verdict::Status;

pub const SECOND: i64 = 1_000_000;

/// One job, due at 1 s, 2 s and 3 s, that node-1 ran on time and recorded.
pub fn faultless() -> Saved {
    let plan = Plan {
        first_due_unix_us: vec![SECOND],
        every_us: SECOND,
        last_due_unix_us: 3 * SECOND,
        origin_unix_us: 0,
        nodes: vec!["node-1".into(), "node-2".into()],
        textbook: false,
        late_us: 0,
        clock_allowance_us: 0,
    };
    let starts: Vec<_> = (1..=3).map(start).collect();
    Saved { plan, records: starts.iter().map(record).collect(), starts, faults: vec![] }
}

fn start(second: i64) -> Start {
    let due_unix_us = second * SECOND;
    let began_us = due_unix_us as u64 + 1000;
    Start {
        job: 0,
        due_unix_us,
        attempt: 1,
        node: 0,
        token: Some(second as u64),
        late_us: 1000,
        began_us,
        ended_us: began_us + 50_000,
        answered: true,
    }
}

fn record(start: &Start) -> RunRecord {
    RunRecord {
        job: start.job,
        due_unix_us: start.due_unix_us,
        through_unix_us: start.due_unix_us,
        attempt: start.attempt,
        node: start.node,
        token: start.token.unwrap(),
        state: State::Succeeded,
    }
}

fn delay(start: &mut Start, by_us: i64) {
    start.late_us += by_us;
    start.began_us = start.began_us.saturating_add_signed(by_us);
    start.ended_us = start.ended_us.saturating_add_signed(by_us);
}

fn fault(fault: Fault, node: usize, offset_us: i64) -> faults::Record {
    let (began_us, healed_us, evidence) = (500_000, 2_500_000, String::new());
    faults::Record {
        fault,
        node: Some(node),
        began_us,
        healed_us,
        offset_us,
        took_effect: true,
        evidence,
    }
}

#[track_caller]
fn check(change: impl FnOnce(&mut Saved), expected: &[&str]) {
    let mut saved = faultless();
    change(&mut saved);
    let checks = checks(&mut saved);
    let failed = checks.iter().filter(|check| check.status == Status::Violated);
    assert_eq!(failed.map(|check| check.name.as_str()).collect::<Vec<_>>(), expected);
}

const EARLY: &str = "no run starts early";
const ACCOUNTED: &str = "every due occurrence is accounted for";
const OVERLAP: &str = "runs of a job on live nodes never overlap";
const TOKENS: &str = "tokens rise from run to run";
const AGREE: &str = "records agree with the witness";

#[test]
fn a_second_start_is_caught_even_of_a_lost_run_or_as_a_new_attempt() {
    let again = Start { began_us: 1_300_000, ended_us: 1_350_000, ..start(1) };
    check(|run| run.starts.push(again.clone()), &[STARTS_ONCE]);
    check(|run| run.starts.push(Start { attempt: 2, ..again.clone() }), &[STARTS_ONCE, TOKENS]);
    let repeat_a_lost_run = |run: &mut Saved| {
        run.starts.push(again.clone());
        run.records[0].state = State::Lost;
        run.faults.push(fault(Fault::Kill, 0, 0));
    };
    check(repeat_a_lost_run, &[STARTS_ONCE]);
}

#[test]
fn the_schedulers_own_excuses_make_no_pass() {
    let unmade = |change: fn(&mut Saved)| {
        let mut saved = faultless();
        change(&mut saved);
        let checks = checks(&mut saved).into_iter();
        checks
            .filter(|check| check.status == Status::Unmade)
            .map(|check| check.name)
            .collect::<Vec<_>>()
    };
    let gives_up_a_live_run = |run: &mut Saved| {
        run.starts[0].ended_us = 2_500_000;
        run.records[0].state = State::Lost;
    };
    assert_eq!(unmade(gives_up_a_live_run), [OVERLAP]);
    let never_reaches_the_witness = |run: &mut Saved| {
        run.starts.remove(0);
        run.records[0].state = State::Failed;
    };
    assert_eq!(unmade(never_reaches_the_witness), [ACCOUNTED]);
}

#[test]
fn a_start_may_be_early_only_by_the_skew_of_its_own_node() {
    let early_under = |skew| {
        move |run: &mut Saved| {
            delay(&mut run.starts[1], -400_000);
            run.faults.push(skew);
        }
    };
    check(early_under(fault(Fault::ClockSkew, 0, 500_000)), &[]);
    check(early_under(fault(Fault::ClockSkew, 0, 300_000)), &[EARLY]);
    check(early_under(fault(Fault::ClockSkew, 0, -500_000)), &[EARLY]);
    check(early_under(fault(Fault::ClockSkew, 1, 500_000)), &[EARLY]);
}

#[test]
fn an_occurrence_that_vanishes_or_stays_running_is_caught() {
    check(|run| _ = (run.starts.remove(1), run.records.remove(1)), &[ACCOUNTED]);
    check(|run| _ = (run.starts.pop(), run.records.pop()), &[ACCOUNTED]);
    check(|run| run.records[1].state = State::Running, &[ACCOUNTED]);
}

#[test]
fn a_skipped_stretch_accounts_for_what_it_covers_and_no_more() {
    let skip_through = |second| {
        move |run: &mut Saved| {
            run.starts.truncate(1);
            run.records.truncate(2);
            run.records[1].state = State::Skipped;
            run.records[1].through_unix_us = second * SECOND;
        }
    };
    check(skip_through(3), &[]);
    check(skip_through(2), &[ACCOUNTED]);
}

/// Looking at each occurrence in turn would take hours.
#[test]
fn a_long_silence_or_skip_is_counted_without_a_walk_through_it() {
    const DUE: i64 = 100_000_000_000;
    let mut saved = faultless();
    saved.plan.last_due_unix_us = DUE * SECOND;
    let skipped = RunRecord { state: State::Skipped, ..record(&start(10)) };
    saved.records.push(RunRecord { through_unix_us: (DUE - 5) * SECOND, ..skipped });
    let check = accounts::all_accounted_for(&Evidence::new(&mut saved));
    assert_eq!((check.examined, check.violations), (DUE as u64, 6 + 5));
}

#[test]
fn overlap_between_live_nodes_is_caught() {
    check(|run| run.starts[0].ended_us = 2_020_000, &[OVERLAP]);
}

#[test]
fn a_token_that_repeats_or_falls_is_caught() {
    for token in [1, 2] {
        check(|run| (run.starts[2].token, run.records[2].token) = (Some(token), token), &[TOKENS]);
    }
}

#[test]
fn records_that_contradict_the_witness_are_caught() {
    check(|run| _ = run.starts.remove(1), &[AGREE]);
    check(|run| _ = run.records.remove(1), &[AGREE]);
    check(|run| run.records[1].state = State::Skipped, &[AGREE]);
    check(|run| run.records[1].node = 1, &[AGREE]);
    check(|run| run.records[1].token = 9, &[AGREE]);
    check(|run| run.starts[1].answered = false, &[AGREE]);
}

#[test]
fn a_lost_run_may_have_started_once_or_never() {
    check(|run| (run.records[1].state, run.starts[1].answered) = (State::Lost, false), &[]);
    check(|run| (run.records[1].state, _) = (State::Lost, run.starts.remove(1)), &[]);
}

#[test]
fn a_frozen_node_may_start_late_with_its_old_token_beside_a_newer_run() {
    let wake_late = |run: &mut Saved| {
        delay(&mut run.starts[0], 2 * SECOND + 10_000);
        run.records[0].state = State::Lost;
        run.faults.push(fault(Fault::Pause, 0, 0));
    };
    check(wake_late, &[]);
}

#[test]
fn the_last_reading_of_a_record_counts() {
    check(
        |run| run.records.insert(0, RunRecord { state: State::Running, ..record(&start(2)) }),
        &[],
    );
}

#[test]
fn a_run_in_flight_at_the_end_needs_no_record() {
    check(|run| run.starts.push(start(4)), &[]);
}

#[test]
fn the_textbook_scheduler_is_judged_by_the_witness_alone() {
    let textbook = |run: &mut Saved| {
        run.plan.textbook = true;
        run.records.clear();
        run.starts.iter_mut().for_each(|start| start.token = None);
    };
    check(textbook, &[]);
    check(|run| _ = (textbook(run), run.starts.remove(1)), &[ACCOUNTED]);
}

#[test]
fn only_runs_that_fell_due_during_the_load_count_towards_its_rate() {
    let (folder, mut run) = (baton_testbed::temp_dir().unwrap(), faultless());
    delay(&mut run.starts[1], 700_000);
    let history = History::create(folder.path()).unwrap();
    let (began_us, ended_us) = (1_500_000, 2_500_000);
    let manifest = Manifest { format: FORMAT, began_us, ended_us, ..Manifest::default() };
    history.save_json("manifest", &manifest).and(history.save_json(PLAN, &run.plan)).unwrap();
    history.save(STARTS, &run.starts).and(history.save(RECORDS, &run.records)).unwrap();
    history.save("faults", &run.faults).unwrap();
    let lateness = examine(&history).unwrap().measures.overall();
    assert_eq!((lateness.len(), lateness.max() / 1_000), (1, 701));
}
