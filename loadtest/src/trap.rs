//! Holds a node in the middle of its work, so that a fault lands there every time and not by luck.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::stack::Stack;
use crate::{Result, faults};

/// A seeded fault does not wait for a node that has no work for this long.
const PATIENCE: Duration = Duration::from_secs(2);

/// Plays the run's seeded faults, each on a node that is caught at work.
pub async fn seeded(stack: &Stack, trap: &Trap) -> Result<()> {
    faults::seeded_with(stack, async |node| trap.catch(node, PATIENCE).await).await
}

/// Set by a fault script and sprung by the workload. It waits for one node at a time.
#[derive(Clone, Default)]
pub struct Trap(Arc<Mutex<Option<Armed>>>);

/// The node's work goes on when this is dropped.
pub struct Caught {
    _hold: oneshot::Sender<()>,
}

struct Armed {
    node: usize,
    catcher: oneshot::Sender<Caught>,
}

impl Trap {
    /// Waits until `node` is in the middle of a piece of work, or gives up if it finds none.
    pub async fn catch(&self, node: usize, patience: Duration) -> Option<Caught> {
        let (catcher, caught) = oneshot::channel();
        *self.0.lock() = Some(Armed { node, catcher });
        tokio::time::timeout(patience, caught).await.ok()?.ok()
    }

    /// Marks the middle of a piece of work on `node`. Returns whether it was held there.
    pub(crate) async fn pass(&self, node: usize) -> bool {
        let Some(armed) = self.0.lock().take_if(|armed| armed.node == node) else { return false };
        let (hold, let_go) = oneshot::channel();
        let held = armed.catcher.send(Caught { _hold: hold }).is_ok();
        let _ = let_go.await;
        held
    }
}
