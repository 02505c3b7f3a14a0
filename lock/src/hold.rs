//! The state of one grant, shared by its guard and the task that renews it.
//!
//! Whoever reads the deadline also enforces it, so a guard is lost on time even if that task
//! never runs again, and a renewal that arrives late cannot bring it back.

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::store::{Grant, Origin};
use crate::terms::{Lease, Terms};
use crate::{Error, Lost};

/// Answers a caller of `release` or `refresh`.
pub type Receipt = oneshot::Sender<Result<(), Error>>;

pub struct Hold {
    pub token: u64,
    pub origin: Origin,
    pub since: Instant,
    /// The end of the longest hold, which no renewal moves.
    limit: Option<Instant>,
    state: Mutex<State>,
}

struct State {
    deadline: Result<Instant, Lost>,
    wanted: bool,
    let_go: bool,
    release: Option<Receipt>,
    refreshes: Vec<Receipt>,
}

impl Hold {
    pub fn new(grant: Grant, origin: Origin, terms: Terms) -> Self {
        let since = Instant::now();
        let limit = terms.max_hold.and_then(|longest| since.checked_add(longest));
        let state = State {
            deadline: Ok(capped(grant.lease, limit)),
            wanted: grant.wanted,
            let_go: false,
            release: None,
            refreshes: Vec::new(),
        };
        Self { token: grant.token, origin, since, limit, state: Mutex::new(state) }
    }

    pub fn deadline(&self) -> Result<Instant, Lost> {
        self.enforce(&mut self.state.lock())
    }

    /// The loss that someone has already found, whatever the time is now.
    pub fn known_loss(&self) -> Option<Lost> {
        self.state.lock().deadline.err()
    }

    pub fn extend(&self, lease: Lease) {
        let mut state = self.state.lock();
        if let Ok(deadline) = self.enforce(&mut state) {
            state.deadline = Ok(deadline.max(capped(lease, self.limit)));
        }
    }

    pub fn lose(&self, why: Lost) {
        let mut state = self.state.lock();
        state.deadline = self.enforce(&mut state).and(Err(why));
    }

    /// Whether another process is queued.
    pub fn is_wanted(&self) -> bool {
        self.state.lock().wanted
    }

    pub fn set_wanted(&self, wanted: bool) {
        self.state.lock().wanted = wanted;
    }

    pub fn let_go(&self) {
        self.state.lock().let_go = true;
    }

    pub fn is_let_go(&self) -> bool {
        self.state.lock().let_go
    }

    pub fn ask_for_receipt(&self) -> oneshot::Receiver<Result<(), Error>> {
        let (receipt, released) = oneshot::channel();
        self.state.lock().release = Some(receipt);
        released
    }

    pub fn take_receipt(&self) -> Option<Receipt> {
        self.state.lock().release.take()
    }

    pub fn ask_to_refresh(&self) -> oneshot::Receiver<Result<(), Error>> {
        let (receipt, refreshed) = oneshot::channel();
        let mut state = self.state.lock();
        if state.deadline.is_ok() {
            state.refreshes.push(receipt);
        }
        refreshed
    }

    pub fn has_refreshes(&self) -> bool {
        !self.state.lock().refreshes.is_empty()
    }

    pub fn take_refreshes(&self) -> Vec<Receipt> {
        std::mem::take(&mut self.state.lock().refreshes)
    }

    fn enforce(&self, state: &mut State) -> Result<Instant, Lost> {
        let deadline = state.deadline?;
        if Instant::now() >= deadline {
            let at_limit = Some(deadline) == self.limit;
            state.deadline = Err(if at_limit { Lost::HeldTooLong } else { Lost::Expired });
        }
        state.deadline
    }
}

fn capped(lease: Lease, limit: Option<Instant>) -> Instant {
    limit.map_or(lease.deadline(), |limit| limit.min(lease.deadline()))
}
