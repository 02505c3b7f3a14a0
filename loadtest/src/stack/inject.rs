//! Applying a fault, undoing it, and recording the evidence that it took effect.

use std::time::{Duration, Instant};

use super::Stack;
use crate::faults::{Fault, Record};
use crate::run::require;
use crate::{Error, Result, text};

const SKEW_MS: i64 = 1_000;
const SLOWEST_STOP: Duration = Duration::from_secs(5);

/// A fault in force.
#[derive(Clone)]
pub(super) struct Active {
    record: Record,
    /// The node or the store that it struck.
    victim: usize,
    disturbed_before: u64,
}

impl Stack {
    /// Injects a fault, waits, and heals it.
    pub async fn strike(&self, fault: Fault, node: usize, lasts: Duration) -> Result<()> {
        self.inject(fault, node).await?;
        tokio::time::sleep(lasts).await;
        self.heal().await
    }

    /// Injects a fault that lasts until [`Stack::heal`]. For one on a store, `node` picks which.
    pub async fn inject(&self, fault: Fault, node: usize) -> Result<()> {
        match fault {
            Fault::Kill => self.kill(node),
            Fault::Pause => self.pause(node).await,
            Fault::Partition | Fault::Delay | Fault::LostReply => self.break_link(fault, node),
            Fault::StoreRestart => self.kill_store(node),
            Fault::Failover => self.fail_over(node).await,
            Fault::ClockSkew => {
                let is_late = self.run.seed().wrapping_add(node as u64).is_multiple_of(2);
                self.skew(node, if is_late { -SKEW_MS } else { SKEW_MS }).await
            }
        }
    }

    /// Cuts the first store's replica off, so that the next failover promotes stale data.
    pub(crate) async fn stall_replication(&self) -> Result<()> {
        pick(self.stores.iter().collect(), 0)?.stall_replication().await
    }

    /// The faults in force.
    pub(crate) fn in_force(&self) -> Vec<Record> {
        self.active.lock().iter().map(|active| active.record.clone()).collect()
    }

    /// Every fault up to now. Those in force count as healed this instant.
    pub(crate) fn faults_so_far(&self) -> Vec<Record> {
        let healed_us = self.run.clock().now();
        let in_force = self.in_force().into_iter().map(|record| Record { healed_us, ..record });
        self.run.healed_faults().into_iter().chain(in_force).collect()
    }

    /// Undoes every fault in force, latest first, and records each.
    pub async fn heal(&self) -> Result<()> {
        self.heal_where(|_| true).await
    }

    /// Undoes the faults on one node, and leaves the others in force.
    pub(crate) async fn heal_node(&self, node: usize) -> Result<()> {
        self.heal_where(|active| active.record.node == Some(node)).await
    }

    async fn heal_where(&self, is_chosen: impl Fn(&Active) -> bool) -> Result<()> {
        // A fault leaves the list only once undone, so a cancelled healing can be done again.
        let latest = || {
            let active = self.active.lock();
            active.iter().rposition(&is_chosen).map(|place| (place, active[place].clone()))
        };
        while let Some((place, mut active)) = latest() {
            self.undo(&mut active).await?;
            self.active.lock().remove(place);
            self.run.record_fault(Record { healed_us: self.run.clock().now(), ..active.record });
            self.run.stage("");
        }
        Ok(())
    }

    fn kill(&self, node: usize) -> Result<()> {
        let process = self.node(node)?.process();
        self.begin(Fault::Kill, node);
        process.kill();
        if let Some(status) = process.exit_status() {
            self.saw(format!("process {} ended with {status}", process.pid()));
        }
        Ok(())
    }

    async fn pause(&self, node: usize) -> Result<()> {
        let process = self.node(node)?.process();
        self.begin(Fault::Pause, node);
        process.pause();
        // On a busy machine a process runs on until the thread that got the signal has its turn.
        let since = Instant::now();
        while let Some(usage) = process.usage().filter(|_| since.elapsed() < SLOWEST_STOP) {
            if usage.stopped {
                self.saw(format!("the system showed process {} as stopped", process.pid()));
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    /// Restarts a node gracefully with its wall clock ahead by `offset_ms`, until it is healed.
    async fn skew(&self, node: usize, offset_ms: i64) -> Result<()> {
        let victim = self.node(node)?;
        self.begin(Fault::ClockSkew, node);
        self.amend(|active| active.record.offset_us = offset_ms * 1_000);
        victim.process().terminate().await?;
        victim.start(offset_ms).await?;
        self.saw(format!("it served again with its clock moved by {offset_ms} ms"));
        Ok(())
    }

    fn break_link(&self, fault: Fault, node: usize) -> Result<()> {
        let victim = self.node(node)?;
        require(!victim.link.is_empty(), "to break a link, name such a fault in the options")?;
        self.begin(fault, node);
        self.amend(|active| active.disturbed_before = victim.disturbed());
        for proxy in &victim.link {
            match fault {
                Fault::Delay => proxy.delay(self.run.options().ttl / 10),
                Fault::LostReply => proxy.drop_replies(),
                _ => proxy.black_hole(),
            }
        }
        Ok(())
    }

    fn kill_store(&self, choice: usize) -> Result<()> {
        let (index, store) = pick(self.stores.iter().enumerate().collect(), choice)?;
        let server = pick(store.servers(), choice)?;
        self.begin(Fault::StoreRestart, index);
        server.kill();
        if let Some(status) = server.process().exit_status() {
            self.saw(format!("{} at {} ended with {status}", store.name(), server.addr()));
        }
        Ok(())
    }

    async fn fail_over(&self, choice: usize) -> Result<()> {
        let replicated = self.stores.iter().enumerate().filter(|(_, store)| store.has_leader());
        let (index, store) = pick(replicated.collect(), choice)?;
        self.begin(Fault::Failover, index);
        let (old, new) = store.depose().await?;
        self.saw(format!("{} moved its leader from {old} to {new}", store.name()));
        Ok(())
    }

    async fn undo(&self, active: &mut Active) -> Result<()> {
        let Active { record, victim, disturbed_before } = active;
        if record.fault.is_on_store() {
            return self.stores[*victim].revive().await;
        }
        let node = self.node(*victim)?;
        match record.fault {
            Fault::Kill => node.start(0).await?,
            Fault::ClockSkew => {
                node.process().terminate().await?;
                node.start(0).await?;
            }
            Fault::Pause => node.process().resume(),
            _ => {
                let times = node.disturbed() - *disturbed_before;
                record.took_effect = times > 0;
                record.evidence = format!("its traffic was hit {}", text::plural(times, "time"));
                node.link.iter().for_each(baton_testbed::Proxy::heal);
            }
        }
        Ok(())
    }

    /// Lists a fault before it is applied, so that it is healed even if applying it is cut short.
    fn begin(&self, fault: Fault, victim: usize) {
        let node = (!fault.is_on_store()).then_some(victim);
        let is_untouched = self.in_force().iter().all(|record| record.node != node);
        if let Some(node) = node.filter(|_| is_untouched) {
            self.note_crash(&self.nodes[node]);
        }
        let record = Record {
            fault,
            node,
            began_us: self.run.clock().now(),
            healed_us: 0,
            offset_us: 0,
            took_effect: false,
            evidence: "no effect was seen".to_owned(),
        };
        self.run.stage(format!("{fault}: {}", record.victim()));
        self.active.lock().push(Active { record, victim, disturbed_before: 0 });
    }

    fn saw(&self, evidence: String) {
        self.amend(|active| (active.record.took_effect, active.record.evidence) = (true, evidence));
    }

    fn amend(&self, change: impl FnOnce(&mut Active)) {
        if let Some(latest) = self.active.lock().last_mut() {
            change(latest);
        }
    }
}

fn pick<T>(mut candidates: Vec<T>, choice: usize) -> Result<T> {
    match choice.checked_rem(candidates.len()) {
        Some(index) => Ok(candidates.swap_remove(index)),
        None => Err(Error::Usage("no store of this run can suffer that fault".to_owned())),
    }
}
