//! Batching without a timer.
//!
//! A worker keeps one request in flight, and sends whatever arrived meanwhile as its next batch.
//! An idle system sends batches of one and adds no delay; a busy one shares each round trip.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let (doubler, mut batches) = baton_common::batch::queue::<u32, u32>(1024);
//! tokio::spawn(async move {
//!     while let Some(calls) = batches.next(100).await {
//!         for call in calls {
//!             call.reply.send(call.request * 2);
//!         }
//!     }
//! });
//! assert_eq!(doubler.call(21).await, Ok(42));
//! # }
//! ```

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::{mpsc, oneshot};

/// A queue of at most `capacity` requests, and the worker's end of it.
pub fn queue<Req, Reply>(capacity: usize) -> (Sender<Req, Reply>, Batches<Req, Reply>) {
    let (sender, receiver) = mpsc::channel(capacity);
    (Sender(sender), Batches(receiver))
}

/// The callers' end of a queue.
pub struct Sender<Req, Reply>(mpsc::Sender<Call<Req, Reply>>);

/// The worker's end of a queue.
pub struct Batches<Req, Reply>(mpsc::Receiver<Call<Req, Reply>>);

/// A request, and the way to answer it.
pub struct Call<Req, Reply> {
    pub request: Req,
    pub reply: Responder<Reply>,
}

/// Answers one caller.
pub struct Responder<Reply>(oneshot::Sender<Reply>);

/// Resolves to the answer. Dropping it does not withdraw the request.
pub struct Ticket<Reply>(oneshot::Receiver<Reply>);

/// The queue is full or closed, so the request certainly had no effect.
#[derive(Debug, PartialEq, Eq)]
pub struct Refused;

/// The worker ended without answering, so the request may or may not have had its effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the worker stopped before it answered")]
pub struct Unanswered;

impl<Req, Reply> Sender<Req, Reply> {
    /// Queues a request, or refuses it at once.
    pub fn try_send(&self, request: Req) -> Result<Ticket<Reply>, Refused> {
        let (call, ticket) = Call::new(request);
        self.0.try_send(call).map(|()| ticket).map_err(|_| Refused)
    }

    /// Waits for room in the queue, and then for the answer.
    pub async fn call(&self, request: Req) -> Result<Reply, Unanswered> {
        let (call, ticket) = Call::new(request);
        self.0.send(call).await.map_err(|_| Unanswered)?;
        ticket.await
    }
}

impl<Req, Reply> Clone for Sender<Req, Reply> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Req, Reply> Batches<Req, Reply> {
    /// Waits for a call, and takes up to `most` in arrival order. `None` once the queue is closed
    /// and empty. Cancelling it loses no call.
    pub async fn next(&mut self, most: usize) -> Option<Vec<Call<Req, Reply>>> {
        let mut calls = Vec::new();
        (self.0.recv_many(&mut calls, most).await > 0).then_some(calls)
    }

    /// Tops up a batch to `most` calls with those that are already waiting.
    pub fn fill(&mut self, calls: &mut Vec<Call<Req, Reply>>, most: usize) {
        let room = most.saturating_sub(calls.len());
        calls.extend(std::iter::from_fn(|| self.0.try_recv().ok()).take(room));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<Req, Reply> Call<Req, Reply> {
    /// A worker's own request, whose answer nobody awaits.
    pub fn unheard(request: Req) -> Self {
        Self::new(request).0
    }

    fn new(request: Req) -> (Self, Ticket<Reply>) {
        let (responder, ticket) = oneshot::channel();
        (Self { request, reply: Responder(responder) }, Ticket(ticket))
    }
}

impl<Reply> Responder<Reply> {
    /// Delivers the answer, or drops it if the caller has gone.
    pub fn send(self, reply: Reply) {
        let _ = self.0.send(reply);
    }

    pub fn caller_has_gone(&self) -> bool {
        self.0.is_closed()
    }
}

impl<Reply> Future for Ticket<Reply> {
    type Output = Result<Reply, Unanswered>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map_err(|_| Unanswered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_waited_leaves_together_in_order_up_to_the_limit() {
        let (sender, mut batches) = queue::<u8, ()>(8);
        let _tickets: Vec<_> = (0..5).map(|n| sender.try_send(n).unwrap()).collect();
        drop(sender);
        let mut seen = Vec::new();
        while let Some(calls) = batches.next(3).await {
            seen.push(calls.iter().map(|call| call.request).collect::<Vec<_>>());
        }
        assert_eq!(seen, [vec![0, 1, 2], vec![3, 4]]);
    }

    #[tokio::test]
    async fn a_full_or_closed_queue_refuses_and_a_dropped_request_is_reported() {
        let (sender, batches) = queue::<u8, ()>(1);
        let queued = sender.try_send(1).unwrap();
        assert_eq!(sender.try_send(2).err(), Some(Refused));
        drop(batches);
        assert_eq!(sender.try_send(3).err(), Some(Refused));
        assert_eq!(queued.await, Err(Unanswered));
    }
}
