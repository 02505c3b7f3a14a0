//! Carries a store's notifications to the places that they concern.
//!
//! Mail arrives in order. If any may have been missed, because a connection broke or a box
//! overflowed, the reader is told so in its place, and asks the store.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;

const MOST_UNREAD: usize = 64;
/// A table with no more room than this is not worth shrinking.
const SMALL_TABLE: usize = 1024;

/// Every open mailbox of one client. Several may share an address.
pub struct PostOffice<Address, Mail>(Mutex<HashMap<Address, Vec<Arc<Slot<Mail>>>>>);

/// Receives mail until it is dropped.
pub struct Mailbox<Address: Hash + Eq, Mail> {
    office: Arc<PostOffice<Address, Mail>>,
    address: Address,
    slot: Arc<Slot<Mail>>,
}

/// Some mail may not have arrived.
pub struct Missed;

type Slot<Mail> = Mutex<Unread<Mail>>;

struct Unread<Mail> {
    mail: VecDeque<Result<Mail, Missed>>,
    reader: Option<Waker>,
}

impl<Address: Hash + Eq + Clone, Mail: Clone> PostOffice<Address, Mail> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default()))
    }

    pub fn open(self: &Arc<Self>, address: Address) -> Mailbox<Address, Mail> {
        let slot = Arc::new(Mutex::new(Unread { mail: VecDeque::new(), reader: None }));
        self.0.lock().entry(address.clone()).or_default().push(Arc::clone(&slot));
        Mailbox { office: Arc::clone(self), address, slot }
    }

    pub fn is_open(&self, address: &Address) -> bool {
        self.0.lock().contains_key(address)
    }

    pub fn send(&self, address: &Address, mail: &Mail) {
        for slot in self.0.lock().get(address).into_iter().flatten() {
            slot.lock().add(Ok(mail.clone()));
        }
    }

    pub fn report_missed(&self, address: &Address) {
        for slot in self.0.lock().get(address).into_iter().flatten() {
            slot.lock().add(Err(Missed));
        }
    }

    pub fn report_all_missed(&self) {
        for slot in self.0.lock().values().flatten() {
            slot.lock().add(Err(Missed));
        }
    }
}

impl<Address: Hash + Eq, Mail> Mailbox<Address, Mail> {
    pub async fn next(&mut self) -> Result<Mail, Missed> {
        std::future::poll_fn(|context| {
            let mut unread = self.slot.lock();
            unread.mail.pop_front().map(Poll::Ready).unwrap_or_else(|| {
                unread.reader = Some(context.waker().clone());
                Poll::Pending
            })
        })
        .await
    }

    /// Discards what has arrived, before a request whose answer will be newer.
    pub fn clear(&mut self) {
        self.slot.lock().mail.clear();
    }
}

impl<Address: Hash + Eq, Mail> Drop for Mailbox<Address, Mail> {
    fn drop(&mut self) {
        let mut open = self.office.0.lock();
        let Some(slots) = open.get_mut(&self.address) else { return };
        slots.retain(|slot| !Arc::ptr_eq(slot, &self.slot));
        if slots.is_empty() {
            open.remove(&self.address);
            if open.capacity() > SMALL_TABLE.max(8 * open.len()) {
                open.shrink_to_fit();
            }
        }
    }
}

impl<Mail> Unread<Mail> {
    fn add(&mut self, mail: Result<Mail, Missed>) {
        if mail.is_ok() && self.mail.len() < MOST_UNREAD {
            self.mail.push_back(mail);
        } else {
            self.mail = [Err(Missed)].into();
        }
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}
