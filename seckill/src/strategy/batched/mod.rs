//! The item's lock, and every waiting buyer in one commit.
//!
//! Buyers queue per item, and one seller task per busy item serves whoever has gathered. It keeps
//! the lock until another node wants it, so a hot item costs one round trip for each batch, and
//! the busier it gets the less each sale costs.

mod seller;
mod turn;

use std::sync::Arc;

use baton_common::batch::{self, Batches, Sender};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use self::seller::Seller;
use super::Shop;
use super::shop::Seat;
use crate::error::Error;
use crate::purchase::{Answer, Purchase};

/// Boxed, since even an idle item's queue has room for 32.
type Buyer = Box<(Purchase, Seat)>;

/// The queue of each item that has a seller.
#[derive(Default)]
pub struct Queues {
    by_item: Mutex<HashMap<String, Sender<Buyer, Answer>>>,
    sellers: TaskTracker,
}

pub async fn buy(shop: &Arc<Shop>, item: &str, purchase: Purchase, seat: Seat) -> Answer {
    let ticket = {
        let mut queues = shop.queues.by_item.lock();
        let queue = match queues.get(item) {
            Some(queue) => queue,
            None => queues.entry(item.to_owned()).or_insert(hire_seller(shop, item)),
        };
        // A queue has room for every seat.
        queue.try_send(Box::new((purchase, seat))).map_err(|_| Error::out_of_time())?
    };
    ticket.await.map_err(|stopped| Error::InDoubt(stopped.to_string()))?
}

fn hire_seller(shop: &Arc<Shop>, item: &str) -> Sender<Buyer, Answer> {
    let (sender, queue) = batch::queue(shop.settings.max_waiting as usize);
    shop.metrics.busy_items.inc();
    shop.queues.sellers.spawn(Seller::new(Arc::clone(shop), item, queue).run());
    sender
}

/// Removes an item's queue if it is empty. Buyers join one only while they hold the map, so none
/// can be left behind in it.
fn retire(shop: &Shop, item: &str, queue: &Batches<Buyer, Answer>) -> bool {
    let mut queues = shop.queues.by_item.lock();
    let idle = queue.is_empty();
    if idle {
        queues.remove(item);
        shop.metrics.busy_items.dec();
    }
    idle
}

impl Queues {
    /// Lets each seller finish its queue and give up its lock.
    pub async fn close(&self) {
        self.by_item.lock().clear();
        self.sellers.close();
        self.sellers.wait().await;
    }
}
