//! Many futures in one Tokio task.
//!
//! Tokio passes a wake-up along three tasks on one thread; a fourth wakes another thread, which
//! costs about as much as a round trip on loopback. Within a crew, work passes from a caller's
//! request to its batch to the socket and back with no such step, and whatever is ready at once
//! lands in one batch. A member must not block, or loop without waiting.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use tokio::sync::mpsc;

/// How often members may wake each other before other tasks get a turn.
const ROUNDS_PER_TURN: usize = 16;

const IDLE: u8 = 0;
const RUNNING: u8 = 1;
const WOKEN: u8 = 2;

/// A task that runs futures side by side. It ends when they and every handle have gone.
#[derive(Clone)]
pub struct Crew(mpsc::UnboundedSender<BoxFuture<'static, ()>>);

/// Wakes the task only if it is idle. Tokio takes a task that wakes itself to be yielding.
#[derive(Default)]
struct Alarm {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Crew {
    /// Starts an empty crew on the current runtime.
    pub fn start() -> Self {
        let (crew, mut newcomers) = mpsc::unbounded_channel();
        let mut members = FuturesUnordered::new();
        let work = std::future::poll_fn(move |context| {
            let is_open = loop {
                match newcomers.poll_recv(context) {
                    Poll::Ready(Some(member)) => members.push(member),
                    other => break other.is_pending(),
                }
            };
            while let Poll::Ready(Some(())) = members.poll_next_unpin(context) {}
            if is_open || !members.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        });
        // Tokio's budget is for one future. Shared, it would turn most members away on each turn.
        tokio::spawn(until_idle(tokio::task::coop::unconstrained(work)));
        Self(crew)
    }

    /// Adds a member. If the runtime has gone, the future is dropped at once.
    pub fn spawn(&self, member: impl Future<Output = ()> + Send + 'static) {
        let _ = self.0.send(Box::pin(member));
    }
}

/// Polls `work` again on the spot if it was woken while it ran.
async fn until_idle(work: impl Future<Output = ()>) {
    let (alarm, mut work) = (Arc::new(Alarm::default()), pin!(work));
    let waker = Waker::from(Arc::clone(&alarm));
    std::future::poll_fn(|context| {
        alarm.task.register(context.waker());
        for _ in 0..ROUNDS_PER_TURN {
            alarm.state.swap(RUNNING, Ordering::AcqRel);
            let progress = work.as_mut().poll(&mut Context::from_waker(&waker));
            if progress.is_ready() || alarm.state.swap(IDLE, Ordering::AcqRel) == RUNNING {
                return progress;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, Ordering::AcqRel) == IDLE {
            self.task.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn members_that_wake_each_other_for_ever_leave_room_for_other_tasks_and_newcomers() {
        let crew = Crew::start();
        let ((ping, mut pinged), (pong, mut ponged)) = (mpsc::channel(1), mpsc::channel(1));
        crew.spawn(
            async move { while ping.send(()).await.is_ok() && ponged.recv().await.is_some() {} },
        );
        crew.spawn(
            async move { while pinged.recv().await.is_some() && pong.send(()).await.is_ok() {} },
        );
        tokio::task::yield_now().await;

        let (answer, answered) = tokio::sync::oneshot::channel();
        crew.spawn(async move { answer.send(42).unwrap() });
        drop(crew);
        assert_eq!(answered.await, Ok(42));
    }
}
