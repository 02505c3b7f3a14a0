//! Judges exercise 6.

use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use baton_testbed::Redis as Server;
use redis::{Commands, RedisResult};

use crate::redis::Redis;
use crate::verdict::{self, Outcome, require};

/// Serves the queue until it closes.
pub type Sell = fn(&mut Redis, Receiver<Buyer>) -> RedisResult<()>;

/// Someone who waits to hear whether they got a unit.
pub struct Buyer(Sender<bool>);

impl Buyer {
    pub fn answer(self, sold: bool) {
        let _ = self.0.send(sold);
    }
}

const HINT: &str = "wait for one buyer, then take those already queued with try_iter. \
    Read once, decide for all of them in Rust, write once, and only then answer.";
const BUYERS: usize = 1000;
const STOCK: usize = 777;
const MOST_REQUESTS: usize = 50;

pub fn judge(sell: Sell) -> ExitCode {
    verdict::judge(
        Server::start(),
        HINT,
        &[
            ("a crowd is served in order, in few round trips", &|server| crowd(server, sell)),
            ("a lone buyer is answered at once, after the write", &|server| {
                lone_buyer(server, sell)
            }),
        ],
    )
}

fn join(queue: &Sender<Buyer>) -> Receiver<bool> {
    let (buyer, answer) = mpsc::channel();
    let _ = queue.send(Buyer(buyer));
    answer
}

fn crowd(server: &Server, sell: Sell) -> Outcome {
    let mut judge = Redis::afresh(server)?;
    judge.set::<_, _, ()>("stock", STOCK)?;
    let (queue, buyers) = mpsc::channel();
    let answers: Vec<_> = (0..BUYERS).map(|_| join(&queue)).collect();
    drop(queue);
    let mut redis = Redis::connect(server)?;
    sell(&mut redis, buyers)?;
    for (place, answer) in (1..).zip(answers) {
        let answer = answer.try_recv().ok();
        require(
            answer == Some(place <= STOCK),
            format!("buyer {place}, of {STOCK} units, got {answer:?}"),
        )?;
    }
    let left: i64 = judge.get("stock")?;
    require(left == 0, format!("the stock ended at {left}"))?;
    let requests = redis.requests();
    require(
        requests <= MOST_REQUESTS,
        format!("{BUYERS} buyers took {requests} round trips, not {MOST_REQUESTS} at most"),
    )
}

fn lone_buyer(server: &Server, sell: Sell) -> Outcome {
    let mut judge = Redis::afresh(server)?;
    judge.set::<_, _, ()>("stock", 1)?;
    std::thread::scope(|threads| {
        let (queue, buyers) = mpsc::channel();
        threads.spawn(|| sell(&mut Redis::connect(server)?, buyers));
        let answer = join(&queue).recv_timeout(Duration::from_secs(5));
        require(
            answer == Ok(true),
            "no sale in five seconds: are you waiting for a batch to fill?",
        )?;
        require(judge.get::<_, i64>("stock")? == 0, "you answered before the sale was stored")
    })
}
