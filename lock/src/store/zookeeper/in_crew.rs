//! Puts the ZooKeeper client's own task in our crew.
//!
//! Its watchers panic if they are polled once that task has been dropped, and a runtime that is
//! shutting down drops one task while another still runs. In one crew, they go together.

use std::pin::pin;

use baton_common::crew::Crew;
use spawns_core::{Spawn, Task};

pub struct InCrew<'a>(pub &'a Crew);

impl InCrew<'_> {
    /// Whatever the client spawns during `work` joins the crew.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        std::future::poll_fn(|context| {
            let _scope = spawns_core::enter(self);
            work.as_mut().poll(context)
        })
        .await
    }
}

impl Spawn for InCrew<'_> {
    fn spawn(&self, task: Task) {
        self.0.spawn(Box::into_pin(task.future));
    }
}
