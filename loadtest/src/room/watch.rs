//! Keeps the board true. Each thing has a loop of its own, so a frozen node holds up no other.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::board::{Board, Node};
use super::locks::Inspector;
use super::session::Session;
use crate::sale::NO_OVERSELL;
use crate::sale::live::Audit;
use crate::verdict::Check;
use crate::{judge, text};

const GLANCE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(1);
/// Judging a large sale takes no more than a fifth of the time, unless it then comes too seldom.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(2);

pub async fn watch(session: &Session, audit: Audit, keep: u64, board: &Board) -> Infallible {
    let nodes = (0..session.nodes()).map(|index| node(session, index, board));
    let everything = tokio::join!(
        sale(session, audit, keep, board),
        scheduler(session, board),
        stock(board),
        locks(session, board),
        seconds(board),
        join_all(nodes),
    );
    everything.0
}

async fn sale(session: &Session, mut audit: Audit, keep: u64, board: &Board) -> Infallible {
    let live = &session.sale;
    let (mut round, mut orders_before) = (1, 0);
    let publish = |mut checks: Vec<Check>, orders_before: u64| {
        let orders = orders_before + examined(&checks, NO_OVERSELL);
        checks.push(judge::did_work(orders, "nothing has been sold yet"));
        checks.extend(judge::nodes_survived(&live.stack.crashes()));
        board.view().sale.update(checks);
        orders
    };
    loop {
        let began = Instant::now();
        publish(audit.checks(live).await, orders_before);
        if audit.kept() >= keep
            && let Ok((till, next)) = live.open(round + 1).await
        {
            board.open(till);
            round += 1;
            let full = std::mem::replace(&mut audit, next);
            orders_before = publish(full.finish(live).await, orders_before);
            board.view().round = round;
            board.tell(format!(
                "{} orders judged and let go: restocked.",
                text::count(orders_before)
            ));
        } else {
            sleep((began.elapsed() * REST_FACTOR).clamp(GLANCE, LONGEST_REST)).await;
        }
    }
}

async fn scheduler(session: &Session, board: &Board) -> Infallible {
    loop {
        match session.jobs.examine().await {
            Ok((mut checks, marks)) => {
                checks.push(judge::did_work(marks.len() as u64, "no job has run lately"));
                checks.extend(judge::nodes_survived(&session.jobs.stack.crashes()));
                let mut view = board.view();
                view.scheduler.update(checks);
                view.marks = marks;
            }
            Err(why) => {
                let unmade = Check::unmade("the records can be read", why.to_string());
                board.view().scheduler.update(vec![unmade]);
            }
        }
        sleep(GLANCE * 2).await;
    }
}

async fn stock(board: &Board) -> Infallible {
    loop {
        if let Some(stock) = board.till().show().await.and_then(|item| item["stock"].as_i64()) {
            board.view().stock = stock;
        }
        sleep(GLANCE).await;
    }
}

async fn locks(session: &Session, board: &Board) -> Infallible {
    let mut inspector = Inspector::new(session);
    loop {
        let item = board.till().item.clone();
        let locks = inspector.locks_of(&item).await;
        board.view().locks = locks.ok();
        sleep(GLANCE).await;
    }
}

async fn seconds(board: &Board) -> Infallible {
    loop {
        sleep(Duration::from_secs(1)).await;
        board.tick();
    }
}

async fn node(session: &Session, index: usize, board: &Board) -> Infallible {
    loop {
        let partitions = session.jobs.stack.gauge(index, "scheduler_partitions_owned");
        let (ready, partitions) =
            tokio::join!(session.sale.probe(index), timeout(PATIENCE, partitions));
        let partitions = partitions.ok().and_then(Result::ok);
        board.view().nodes[index] = Node { fault: session.fault_on(index), ready, partitions };
        sleep(GLANCE).await;
    }
}

fn examined(checks: &[Check], name: &str) -> u64 {
    checks.iter().find(|check| check.name == name).map_or(0, |check| check.examined)
}
