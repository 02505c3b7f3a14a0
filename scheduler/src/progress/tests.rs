use std::time::Duration;

use super::admit::MOST_CATCH_UP;
use super::*;
use crate::job::Trigger;
use crate::{Action, Job, Missed, OnLost, Overlap, Schedule};

/// A job that is due every ten seconds from time zero, and a store that never refuses a step.
struct World {
    definition: Definition,
    progress: Progress,
    history: Vec<Run>,
    session: SessionId,
    has_room: bool,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

impl World {
    fn new(change: impl FnOnce(&mut Job)) -> Self {
        let schedule = Schedule::every(Duration::from_secs(10));
        let mut job = Job::new("job", schedule, Action::Function("f".to_owned()));
        change(&mut job);
        let definition = Definition::replacing(None, job, at(0)).unwrap();
        Self {
            definition,
            progress: Progress::default(),
            history: vec![],
            session: 1,
            has_room: true,
        }
    }

    /// Ends the oldest run if given its state, then takes steps until none changes anything.
    fn tick(&mut self, second: i64, mut ending: Option<RunState>) -> &mut Self {
        loop {
            let mut step = Step::new(&self.definition, self.progress.clone(), "node", at(second));
            if let (Some(state), Some(claim)) = (ending.take(), self.progress.running.first()) {
                step.finish(claim.id, &Run { state, ..claim.run.clone() });
            }
            step.advance(self.session, self.has_room, |session| session != self.session);
            assert!(step.records.len() <= MOST_RECORDS && step.progress.open() <= MOST_OPEN);
            if step.progress == self.progress {
                return self;
            }
            self.history.extend(step.records.into_iter().map(|(_, run)| run));
            self.progress = step.progress;
        }
    }

    fn at(&mut self, second: i64) -> &mut Self {
        self.tick(second, None)
    }

    fn ends(&mut self, second: i64, state: RunState) -> &mut Self {
        self.tick(second, Some(state))
    }

    fn node_dies(&mut self) -> &mut Self {
        self.session += 1;
        self
    }

    fn runs(&self) -> Vec<Run> {
        let mut runs = self.history.clone();
        runs.extend(self.progress.clone().into_open_runs());
        runs.sort_by_key(Run::identity);
        runs
    }

    #[track_caller]
    fn shows(&mut self, expected: &str) -> &mut Self {
        let describe = |run: &Run| {
            let through = run.skipped_through.map(|last| format!("-{}", last.as_second()));
            let retry = (run.attempt > 1).then(|| format!("#{}", run.attempt));
            let (first, rest) = (run.scheduled_at.as_second(), through.or(retry));
            format!("{first}{} {}", rest.unwrap_or_default(), run.state)
        };
        assert_eq!(self.runs().iter().map(describe).collect::<Vec<_>>().join(", "), expected);
        self
    }
}

use RunState::{Failed, Succeeded, TimedOut};

#[test]
fn nothing_starts_early_or_again_when_the_clock_steps_back() {
    let mut world = World::new(|_| ());
    world.at(9).shows("").at(10).ends(11, Succeeded).at(3).at(10).shows("10 succeeded");
}

#[test]
fn occurrences_during_a_run_are_one_skipped_record() {
    let mut world = World::new(|_| ());
    world.at(10).at(20).at(30).shows("10 running, 20-30 skipped");
    world.at(40).ends(45, Succeeded).at(50).shows("10 succeeded, 20-40 skipped, 50 running");
}

#[test]
fn queued_occurrences_run_in_turn_and_allowed_ones_at_once() {
    let mut world = World::new(|job| job.overlap = Overlap::Queue);
    world.at(10).at(20).at(30).shows("10 running").ends(35, Succeeded).ends(36, Succeeded);
    world.shows("10 succeeded, 20 succeeded, 30 running");
    World::new(|job| job.overlap = Overlap::Allow).at(10).at(20).shows("10 running, 20 running");
}

#[test]
fn missed_occurrences_follow_the_policy() {
    World::new(|_| ()).at(47).shows("10-30 skipped, 40 running");
    World::new(|job| job.missed = Missed::Skip).at(47).shows("10-40 skipped");
    World::new(|job| job.missed = Missed::Skip).at(42).shows("10-30 skipped, 40 running");
    let mut world = World::new(|job| job.missed = Missed::All);
    world.at(27).at(31).ends(32, Succeeded).ends(33, Succeeded);
    world.shows("10 succeeded, 20 succeeded, 30 running");
}

#[test]
fn catching_up_is_bounded_after_the_clock_jumps_ahead() {
    for now in [1010, 1020, 1_000_000_000] {
        let first = now - 10 * (MOST_CATCH_UP as i64 - 1);
        let expected = format!("10-{} skipped, {first} running", first - 10);
        World::new(|job| job.missed = Missed::All).at(now).shows(&expected);
    }
}

#[test]
fn retries_are_numbered_and_back_off() {
    let mut world = World::new(|job| job.retries = 2);
    world.at(10).ends(10, Failed).shows("10 failed").at(11).ends(11, TimedOut).at(12);
    world.shows("10 failed, 10#2 timed_out").at(13).ends(13, Failed).at(19);
    world.shows("10 failed, 10#2 timed_out, 10#3 failed");
}

#[test]
fn a_lost_run_is_tried_again_only_on_request() {
    World::new(|job| job.retries = 3).at(10).node_dies().at(12).at(19).shows("10 lost");
    let mut world = World::new(|job| job.on_lost = OnLost::Retry);
    world.at(10).node_dies().at(12).at(13).shows("10 lost, 10#2 running");
    world.node_dies().at(14).at(19).shows("10 lost, 10#2 lost");
}

#[test]
fn a_full_node_leaves_the_occurrence_due() {
    let mut world = World::new(|_| ());
    world.has_room = false;
    assert_eq!(world.at(10).progress, Progress::default());
    world.has_room = true;
    world.at(15).shows("10 running");
}

#[test]
fn a_pause_drops_the_queue_but_answers_triggers() {
    let mut world = World::new(|job| job.overlap = Overlap::Queue);
    world.at(10).at(20);
    world.definition.paused = true;
    world.definition.triggers.push(Trigger { id: 1, at: at(23) });
    world.at(23).ends(900, Succeeded).shows("10 succeeded, 20-20 skipped, 23 running");
}

#[test]
fn a_pause_starts_none_of_a_long_queue() {
    let mut world = World::new(|job| job.overlap = Overlap::Queue);
    (10..=90).for_each(|second| _ = world.at(second));
    world.definition.paused = true;
    let runs = world.ends(91, Succeeded).runs();
    assert!(runs.len() == 9 && runs[1..].iter().all(|run| run.state == RunState::Skipped));
}

#[test]
fn a_pause_that_no_node_saw_drops_the_queue_too() {
    let mut world = World::new(|job| job.overlap = Overlap::Queue);
    world.at(10).at(20);
    world.definition.since = at(25);
    world.ends(30, Succeeded).shows("10 succeeded, 20-20 skipped, 30 running");
}

#[test]
fn what_was_due_at_a_pause_or_a_new_schedule_is_recorded_as_skipped() {
    let mut world = World::new(|_| ());
    // The client read the cursor before the node moved it.
    let old = world.at(10).ends(11, Succeeded).definition.clone();
    world.definition.paused = true;
    world.definition.note_dropped(&old, None, at(35));
    world.at(36).shows("10 succeeded, 20-30 skipped");

    let mut world = World::new(|_| ());
    for (period, now) in [(7, 25), (100, 40)] {
        let job = Job { schedule: Schedule::every(Duration::from_secs(period)), ..old.job.clone() };
        let mut new = Definition::replacing(Some(&world.definition), job, at(now)).unwrap();
        new.note_dropped(&world.definition, None, at(now));
        world.definition = new;
    }
    world.at(50).shows("10-39 skipped");
}

#[test]
fn every_occurrence_is_accounted_for_once_whatever_happens() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(|job| {
            job.overlap = [Overlap::Skip, Overlap::Queue, Overlap::Allow][random.usize(..3)];
            job.missed = [Missed::Latest, Missed::Skip, Missed::All][random.usize(..3)];
            job.on_lost = [OnLost::Record, OnLost::Retry][random.usize(..2)];
            job.retries = random.u32(..3);
        });
        let mut now = 0;
        for _ in 0..80 {
            now += if random.u8(..20) == 0 { random.i64(-50..2000) } else { random.i64(0..15) };
            world.has_room = random.u8(..5) > 0;
            world.session += i64::from(random.u8(..10) == 0);
            world.tick(now, [None, Some(Succeeded), Some(Failed)][random.usize(..3)]);
            let overlaps = world.progress.running.len() > 1;
            assert!(!overlaps || world.definition.job.overlap == Overlap::Allow, "seed {seed}");
        }
        let mut runs = world.runs();
        runs.extend(world.progress.waiting.iter().map(|w| w.clone().into_run("", Succeeded)));
        runs.sort_by_key(Run::identity);
        assert!(
            runs.windows(2).all(|pair| pair[0].identity() != pair[1].identity()),
            "seed {seed}"
        );
        let covered = runs.iter().filter(|run| run.attempt == 1).flat_map(|run| {
            let last = run.skipped_through.unwrap_or(run.scheduled_at);
            (run.scheduled_at.as_second()..=last.as_second()).step_by(10)
        });
        let due = (10..=world.progress.cursor.unwrap().as_second()).step_by(10);
        assert!(covered.eq(due), "seed {seed}");
    }
}

#[test]
fn a_history_that_wrapped_early_is_read_whole_until_it_has_come_round() {
    let mut world = World::new(|job| job.history = 300);
    let mut second = 0;
    let mut end_is_known_after = |history, runs| {
        world.definition.job.history = history;
        for _ in 0..runs {
            second += 10;
            world.at(second).ends(second, Succeeded);
        }
        world.progress.latest_slots(1, &world.definition).is_some()
    };
    assert!(end_is_known_after(300, 500));
    assert!(!end_is_known_after(150, 10));
    assert!(!end_is_known_after(300, 10));
    assert!(end_is_known_after(300, 300));
}
