//! The seeded schedule: which fault strikes which node, in what order and for how long.
//!
//! One seed always gives one schedule. Faults come one at a time, every kind asked for comes at
//! least once, and the run ends with a healed period. The seed cannot fix how processes interleave,
//! so it repeats a run's faults and not its every event.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Fault;
use crate::Result;
use crate::run::Run;
use crate::stack::Stack;

/// How long a system may take to get back to work before the schedule goes on without it.
const RECOVERY_LIMIT: Duration = Duration::from_secs(15);

/// The faults of one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// The faults in order.
    pub steps: Vec<Planned>,
    /// The calm after the last of them.
    pub healed: Duration,
    /// The whole run, if every recovery were instant.
    pub length: Duration,
}

/// One fault to come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Planned {
    /// The calm before it.
    pub after: Duration,
    /// What to do.
    pub fault: Fault,
    /// To which node. For a fault on a store, this picks the server.
    pub node: usize,
    /// How long until it is healed.
    pub lasts: Duration,
}

impl Schedule {
    /// Deals shuffled rounds of `faults` until `duration` is full. The first round is always whole.
    pub fn draw(
        seed: u64,
        faults: &[Fault],
        nodes: usize,
        ttl: Duration,
        duration: Duration,
    ) -> Self {
        if faults.is_empty() {
            return Self { steps: Vec::new(), healed: Duration::ZERO, length: duration };
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let healed = ttl.mul_f64(1.5) + Duration::from_secs(1);
        let (mut steps, mut length, mut round) = (Vec::new(), healed, Vec::new());
        loop {
            if round.is_empty() {
                round = faults.to_vec();
                random.shuffle(&mut round);
            }
            let fault = round.remove(0);
            let step = Planned {
                after: Duration::from_millis(random.u64(500..1_000)),
                fault,
                node: random.usize(..nodes),
                lasts: ttl.mul_f64(ttls(fault) * (1.0 + random.f64() / 4.0)),
            };
            if steps.len() >= faults.len() && length + step.after + step.lasts > duration {
                return Self { steps, healed, length: length.max(duration) };
            }
            length += step.after + step.lasts;
            steps.push(step);
        }
    }
}

/// Plays the run's schedule: the script of every run that forces no fault of its own.
///
/// Healing goes by the clock alone, so traffic that is stuck cannot hold it up.
pub async fn seeded(stack: &Stack) -> Result<()> {
    seeded_with(stack, async |_node| ()).await
}

/// Like [`seeded`], but a node is struck only once `catch` has found it at work. What `catch`
/// returns is dropped just after, so it can hold the node there.
pub async fn seeded_with<Held>(stack: &Stack, catch: impl AsyncFn(usize) -> Held) -> Result<()> {
    let run = stack.run();
    for step in &run.schedule().steps {
        sleep(step.after).await;
        // Skew restarts the node gracefully, which would wait for the work being held.
        let is_sudden = !step.fault.is_on_store() && step.fault != Fault::ClockSkew;
        let held = if is_sudden { Some(catch(step.node).await) } else { None };
        stack.inject(step.fault, step.node).await?;
        drop(held);
        sleep(step.lasts).await;
        stack.heal().await?;
        recovery(run).await;
    }
    sleep(run.schedule().healed).await;
    Ok(())
}

/// How many TTLs a fault lasts. Those that test expiry must outlast one.
fn ttls(fault: Fault) -> f64 {
    match fault {
        Fault::Pause | Fault::Partition => 1.4,
        Fault::Kill | Fault::ClockSkew => 1.0,
        Fault::Delay | Fault::LostReply => 0.6,
        Fault::StoreRestart | Fault::Failover => 0.2,
    }
}

/// Waits for work to flow again, since a fault that strikes an idle system proves nothing.
async fn recovery(run: &Run) {
    let before = run.answers();
    let resumed = async {
        while before > 0 && run.answers() == before {
            sleep(Duration::from_millis(10)).await;
        }
    };
    // Whether work did resume is for the checks to say.
    let _ = timeout(RECOVERY_LIMIT, resumed).await;
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_fault_comes_once_and_the_run_ends_healed(
            seed: u64, nodes in 1..8usize, seconds in 0..200u64,
        ) {
            let (ttl, duration) = (Duration::from_secs(2), Duration::from_secs(seconds));
            let schedule = Schedule::draw(seed, &Fault::ALL, nodes, ttl, duration);
            prop_assert_eq!(&schedule, &Schedule::draw(seed, &Fault::ALL, nodes, ttl, duration));
            for fault in Fault::ALL {
                prop_assert!(schedule.steps.iter().any(|step| step.fault == fault));
            }
            let faulty: Duration = schedule.steps.iter().map(|step| step.after + step.lasts).sum();
            prop_assert!(faulty + ttl < schedule.length && schedule.length >= duration);
            for step in schedule.steps {
                prop_assert!(step.node < nodes);
                prop_assert!(step.fault != Fault::Pause || step.lasts > ttl);
            }
        }
    }
}
