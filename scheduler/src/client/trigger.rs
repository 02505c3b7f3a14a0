//! Manual runs. A trigger is stored with the job, so it is either refused or, in time, run.

use std::time::Duration;

use jiff::Timestamp;

use super::Client;
use super::edit::{Current, Edit};
use crate::clock::{Clock, TICK};
use crate::job::Trigger;
use crate::progress::Progress;
use crate::{Error, Result, Run};

/// How many triggers a job remembers, and so how many may await a node.
const MOST_TRIGGERS: usize = 32;
const FIRST_POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(200);

impl Client {
    /// Asks for one run now, even of a paused job, and returns its `scheduled_at`. Unless the job
    /// allows overlap, it waits for earlier runs.
    pub async fn trigger(&self, name: &str) -> Result<Timestamp> {
        let taken_up = self.progress(name).await?.triggered;
        let (id, mut at) = (fastrand::u64(..), Timestamp::MIN);
        let add = |_, current: Current| {
            let mut definition = current.required(name)?;
            let triggers = &mut definition.triggers;
            if triggers.iter().any(|trigger| trigger.id == id) {
                return Ok(Edit::Keep);
            }
            if triggers.len() >= MOST_TRIGGERS && Some(triggers.remove(0).at) > taken_up {
                let waiting = format!("{MOST_TRIGGERS} triggers of {name:?} are waiting already");
                return Err(Error::Busy(waiting));
            }
            let latest = triggers.last().map(|trigger| trigger.at).max(taken_up);
            at = Clock::default().now().max(latest.map_or(Timestamp::MIN, |latest| latest + TICK));
            triggers.push(Trigger { id, at });
            Ok(Edit::Put(definition))
        };
        self.edit(&[name], false, add).await?;
        Ok(at)
    }

    /// Waits for the run that [`trigger`](Self::trigger) asked for, and returns its last attempt.
    pub async fn wait_for(&self, name: &str, triggered_at: Timestamp) -> Result<Run> {
        let mut pause = FIRST_POLL;
        while !self.progress(name).await?.has_finished_trigger(triggered_at) {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(SLOWEST_POLL);
        }
        // It is nearly always among the latest, and the whole history may be long.
        for count in [MOST_TRIGGERS, usize::MAX] {
            let mut runs = self.latest_runs(name, count).await?.into_iter();
            if let Some(run) = runs.rfind(|run| run.manual && run.scheduled_at == triggered_at) {
                return Ok(run);
            }
        }
        Err(Error::Busy("the run has finished, but later ones pushed it out of the history".into()))
    }

    async fn progress(&self, name: &str) -> Result<Progress> {
        let (_, progress) = self.job_and_progress(name).await?;
        Ok(Progress::decode(progress.as_ref())?.value)
    }
}
