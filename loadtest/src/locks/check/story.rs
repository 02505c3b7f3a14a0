//! Tells a few holds as a timeline of who did what.

use crate::locks::history::{Answer, HOLDS, Hold, MISHAP_LOCK, PLAN, Plan};
use crate::run::{History, Micros};
use crate::stack::node_name;
use crate::verdict::Counterexample;
use crate::{Result, judge};

/// What happened in the mishap of a saved run, whether or not it did harm.
pub fn mishap_story(history: &History) -> Result<Counterexample> {
    let is_load = |row: &Result<Hold>| row.as_ref().is_ok_and(|hold| hold.lock != MISHAP_LOCK);
    let played = history.rows(HOLDS)?.filter(|row| !is_load(row)).collect::<Result<Vec<_>>>()?;
    let story = of(&history.load_json(PLAN)?, "who did what".into(), &played);
    Ok(judge::with_faults(story, &history.faults()?))
}

pub(super) fn of<'a>(
    plan: &Plan,
    title: String,
    holds: impl IntoIterator<Item = &'a Hold>,
) -> Counterexample {
    let mut story = Counterexample::new(title);
    for hold in holds {
        for (at, what) in deeds(hold, plan.is_fenced) {
            story = story.step(at, node_name(hold.node), what);
        }
    }
    story
}

fn deeds(hold: &Hold, is_fenced: bool) -> Vec<(Micros, String)> {
    let read = hold.fenced_read.filter(|_| is_fenced).unwrap_or(hold.unfenced_read);
    let answer = match (hold.answer, hold.token) {
        (Answer::Granted, Some(token)) => {
            format!("took the lock with token {token} and read {read}")
        }
        (Answer::Granted, None) => format!("took the lock and read {read}"),
        (Answer::Busy, _) => "found the lock held".into(),
        (Answer::Unavailable, _) => "could not reach the store".into(),
        (Answer::Unknown, _) => "did not answer".into(),
    };
    let mut deeds = vec![(hold.answered_us, answer)];
    if hold.released_us.is_some_and(|released| released > hold.valid_until_us) {
        deeds.push((hold.valid_until_us, "came to the end of its lease".into()));
    }
    deeds
        .extend(hold.gave_up_us.map(|at| (at, "was told of the loss and gave up its work".into())));
    let refusal =
        if is_fenced && !hold.fenced_accepted { ", and was refused for its old token" } else { "" };
    let write = format!("wrote {}{refusal}", read + 1);
    deeds.extend(hold.wrote_us.map(|at| (at, write)));
    deeds.extend(hold.released_us.map(|at| (at, "released the lock".into())));
    deeds
}
