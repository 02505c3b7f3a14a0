//! Manual runs. A trigger is stored with the job, so it is either refused or, in time, run.

use std::time::Duration;

use jiff::Timestamp;

use super::Client;
use super::edit::{Current, Edit};
use crate::clock::{Clock, TICK};
use crate::job::{Definition, Trigger};
use crate::progress::Progress;
use crate::store::decode;
use crate::{Error, Result, Run};

/// How many triggers a job remembers, and so how many may await a node.
const MOST_TRIGGERS: usize = 32;
const FIRST_POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(200);

impl Client {
    /// Asks for one run now, even of a paused job, and returns its `scheduled_at`. Unless the job
    /// allows overlap, it waits for earlier runs.
    pub async fn trigger(&self, name: &str) -> Result<Timestamp> {
        let (_, progress) = self.job_and_progress(name).await?;
        let taken_up = Progress::decode(progress.as_ref())?.value.triggered;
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
        while !self.has_finished_trigger(name, triggered_at).await? {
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

    async fn has_finished_trigger(&self, name: &str, at: Timestamp) -> Result<bool> {
        let (job, progress) = self.job_and_progress(name).await?;
        let progress = Progress::decode(progress.as_ref())?.value;
        let asked = decode::<Definition>(&job)?.value.triggers;
        if progress.triggered < Some(at) && asked.iter().all(|trigger| trigger.at != at) {
            let why = "the trigger is gone: its job was removed and added anew, or fast-forwarded";
            return Err(Error::Busy(why.into()));
        }
        Ok(progress.has_finished_trigger(at))
    }
}
