//! The crowd: who asks for what, and who asks again.
//!
//! Each purchase has a number, which is its idempotency key and seeds its choices. One whose outcome
//! is unknown is sent again with that key, to another node if there is one.

use std::borrow::Cow;
use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::Deserialize;

use super::Config;
use super::drops::Drops;
use super::history::{Answer, TRIES, Try};
use super::shelf::Shelf;
use crate::Result;
use crate::http::{Exchange, Request, Traffic};
use crate::run::{Run, Table};

/// A purchase that waits to go to another node goes to any after this many newer ones.
const MOST_OVERTAKEN: u32 = 64;

pub struct Buyers {
    config: Config,
    run: Run,
    seed: u64,
    /// The path of a purchase, up to the item's number.
    path: String,
    /// For skewed demand, the share of it that goes to the first 1, 2, 3 ... items.
    popularity: Vec<f64>,
    queue: Mutex<Queue>,
    pub tries: Table<Try>,
}

#[derive(Clone, Copy)]
pub struct Ask {
    purchase: u32,
    buyer: u32,
    item: u32,
    quantity: u16,
    retries_left: u8,
}

struct Queue {
    issued: u32,
    /// Each with the node that had it last, and `issued` at the time. An entry waits for only
    /// [`MOST_OVERTAKEN`] new purchases, which bounds the queue.
    again: VecDeque<(Ask, usize, u32)>,
    drops: Option<Drops>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply<'a> {
    #[serde(borrow)]
    pub outcome: Cow<'a, str>,
    #[serde(borrow)]
    pub order: Cow<'a, str>,
}

impl Buyers {
    pub fn new(config: &Config, run: &Run, shelf: &Shelf) -> Result<Self> {
        let ranks = (1..=config.items).filter(|_| config.skew > 0.0);
        let running_sum = |sum: &mut f64, rank: u32| {
            *sum += f64::from(rank).powf(-config.skew);
            Some(*sum)
        };
        let drops = Drops::after(shelf.setup.items, shelf.setup.drops);
        Ok(Self {
            config: config.clone(),
            run: run.clone(),
            seed: fastrand::Rng::with_seed(run.seed()).u64(..),
            path: format!("/seckill/{}", shelf.prefix),
            popularity: ranks.scan(0.0, running_sum).collect(),
            queue: Mutex::new(Queue { issued: 0, again: VecDeque::new(), drops }),
            tries: run.history().table(TRIES)?,
        })
    }

    /// How many purchases have been made.
    pub fn issued(&self) -> u32 {
        self.queue.lock().issued
    }

    fn choose(&self, node: usize) -> Option<Ask> {
        let mut queue = self.queue.lock();
        let purchase = queue.issued;
        let is_last = purchase == self.config.purchases().unwrap_or(u32::MAX);
        let is_due = |&mut (_, last_node, since): &mut (Ask, usize, u32)| {
            last_node != node
                || is_last
                || purchase - since >= MOST_OVERTAKEN
                || self.config.nodes() == 1
        };
        if let Some((ask, ..)) = queue.again.pop_front_if(is_due) {
            return Some(ask);
        }
        if is_last {
            return None;
        }
        queue.issued += 1;
        let mut random = self.random(purchase.into());
        let buyer = purchase / self.config.clicks % self.config.buyers.unwrap_or(u32::MAX);
        let quantity = random.u16(1..=self.config.quantity);
        let chased = queue.drops.as_ref().filter(|_| random.bool());
        let item = chased.map_or_else(|| self.item_of(buyer), Drops::current);
        let ask = Ask { purchase, buyer, item, quantity, retries_left: self.config.retries() };
        if random.u8(..100) < self.config.resend {
            queue.again.push_back((Ask { retries_left: 0, ..ask }, node, purchase));
        }
        Some(ask)
    }

    /// Items are numbered from 1.
    fn item_of(&self, buyer: u32) -> u32 {
        let Some(whole) = self.popularity.last() else { return buyer % self.config.items + 1 };
        let draw = self.random(!u64::from(buyer)).f64() * whole;
        self.popularity.partition_point(|&share| share < draw) as u32 + 1
    }

    fn random(&self, subject: u64) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.seed ^ fastrand::Rng::with_seed(subject).u64(..))
    }
}

impl Traffic for Buyers {
    type Op = Ask;

    fn next(&self, node: usize, request: &mut Request) -> Option<Ask> {
        let ask @ Ask { purchase, buyer, item, quantity, .. } = self.choose(node)?;
        request
            .post(format_args!("{}{item}", self.path))
            .header("Idempotency-Key", purchase)
            .json(format_args!(r#"{{"buyer":"b{buyer}","quantity":{quantity}}}"#));
        Some(ask)
    }

    fn done(&self, ask: Ask, exchange: &Exchange<'_>) {
        let (status, body) = exchange.answer.unwrap_or_default();
        let reply: Reply<'_> = serde_json::from_slice(body).unwrap_or_default();
        let answer = Answer::of(status, &reply.outcome);
        self.run.count(answer.outcome());
        self.tries.push(&Try {
            purchase: ask.purchase,
            buyer: ask.buyer,
            item: ask.item,
            quantity: ask.quantity,
            node: exchange.target as u8,
            planned_us: exchange.planned_us,
            sent_us: exchange.sent_us,
            done_us: exchange.done_us,
            status,
            answer,
            order: reply.order.into_owned(),
        });
        if answer == Answer::SoldOut
            && let Some(drops) = &mut self.queue.lock().drops
        {
            drops.sold_out(ask.item, exchange.done_us);
        }
        if let (Answer::Unknown, Some(retries_left)) = (answer, ask.retries_left.checked_sub(1)) {
            let queue = &mut *self.queue.lock();
            queue.again.push_back((Ask { retries_left, ..ask }, exchange.target, queue.issued));
        }
    }
}
