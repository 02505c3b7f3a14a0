//! Carries out the presenter's commands, one at a time.

use std::convert::Infallible;
use std::time::Duration;

use baton_common::batch::{Batches, Call, Sender};
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::Config;
use super::board::Board;
use super::crowd::Crowd;
use super::session::{Opened, Session, Terms};
use super::watch::watch;
use crate::faults::Fault;
use crate::run::require;
use crate::sale::{Strategy, forced};
use crate::stack::node_name;
use crate::{Error, Result};

pub const MOST_WAITING: usize = 16;

/// The paused holder's sale: small and slow enough to follow by eye.
const SCENE_STOCK: u64 = 12;
const SCENE_CROWD: u32 = 20;
const SCENE_BEAT: Duration = Duration::from_secs(1);
const SCENE_PATIENCE: Duration = Duration::from_secs(30);

/// Nodes are counted from 0.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// Replaces everything with a new session.
    Start(Terms),
    /// The same, and then freezes a node between its read and its write until the rest sell out.
    PauseHolder(Terms),
    /// Sets how many made-up buyers come each second.
    Crowd(u32),
    Inject {
        fault: Fault,
        node: usize,
    },
    Heal {
        node: usize,
    },
}

pub type Commands = Sender<Command, Result<()>>;

struct Conductor<'a> {
    config: &'a Config,
    board: &'a Board,
    inbox: Batches<Command, Result<()>>,
    crowd: Option<Crowd>,
}

pub async fn conduct(
    config: &Config,
    board: &Board,
    (mut session, (first_till, mut audit)): (Session, Opened),
    inbox: Batches<Command, Result<()>>,
) -> Infallible {
    drop(first_till);
    let mut conductor = Conductor { config, board, inbox, crowd: None };
    let mut begun_by = None;
    loop {
        let (call, (next, (till, next_audit))) = tokio::select! {
            replaced = conductor.obey(&session, begun_by.take()) => replaced,
            never = watch(&session, audit, config.keep, board) => match never {},
        };
        board.reset(&next, till);
        (session, audit, begun_by) = (next, next_audit, Some(call));
    }
}

type Pending = Call<Command, Result<()>>;

impl Conductor<'_> {
    /// Returns once a command has made a new session. One that fails leaves the old in place.
    async fn obey(
        &mut self,
        session: &Session,
        begun_by: Option<Pending>,
    ) -> (Pending, (Session, Opened)) {
        let mut is_scene = false;
        if let Some(Call { request, reply }) = begun_by {
            is_scene = matches!(request, Command::PauseHolder(_));
            reply.send(if is_scene { self.gather(SCENE_CROWD) } else { Ok(()) });
        }
        loop {
            // Any command takes over from the scene.
            let board = self.board;
            let calls = tokio::select! {
                calls = self.inbox.next(1) => calls,
                () = pause_holder(session, board), if std::mem::take(&mut is_scene) => continue,
            };
            let Some(call) = calls.into_iter().flatten().next() else {
                return std::future::pending().await;
            };
            match self.carry_out(call.request, session).await {
                Ok(Some(next)) => return (call, next),
                done => call.reply.send(done.map(drop)),
            }
        }
    }

    async fn carry_out(
        &mut self,
        command: Command,
        session: &Session,
    ) -> Result<Option<(Session, Opened)>> {
        match command {
            Command::Start(terms) => return Session::start(self.config, terms).await.map(Some),
            Command::PauseHolder(terms) => {
                require(session.nodes() > 1, "another node must sell meanwhile: use --nodes 2")?;
                let has_a_gap = terms.strategy != Strategy::Script;
                require(
                    has_a_gap,
                    "script reads and writes in one step: there is no gap to pause in",
                )?;
                self.gather(0)?;
                let work_ms = forced::WORK.as_millis() as u64;
                let terms = Terms { stock: Some(SCENE_STOCK), work_ms, ..terms };
                return Session::start(self.config, terms).await.map(Some);
            }
            Command::Crowd(rate) => self.gather(rate)?,
            Command::Inject { fault, node } => {
                session.inject(fault, node).await?;
                show_fault(session, node, self.board);
            }
            Command::Heal { node } => {
                require(session.fault_on(node).is_some(), "that node has no fault to heal")?;
                session.heal(node).await?;
                show_fault(session, node, self.board);
            }
        }
        Ok(None)
    }

    fn gather(&mut self, rate: u32) -> Result<()> {
        let mut view = self.board.view();
        self.crowd = Some(Crowd::gather(view.invitation.here, rate)?);
        view.crowd = rate;
        Ok(())
    }
}

async fn pause_holder(session: &Session, board: &Board) {
    let sold_out = async || {
        while board.view().stock > 0 {
            sleep(SCENE_BEAT / 10).await;
        }
    };
    let play = async {
        let holder = tokio::select! {
            holder = forced::freeze_a_holder(&session.sale.stack, forced::WORK) => holder?,
            () = sold_out() => return Err(Error::setup("it sold out first, so try again")),
        };
        session.jobs.stack.inject(Fault::Pause, holder).await?;
        show_fault(session, holder, board);
        let name = node_name(holder);
        board.tell(format!("{name} has read the stock, and is frozen before its write."));
        sold_out().await;
        board.tell(format!("Sold out. {name} still believes that there is stock."));
        sleep(SCENE_BEAT).await;
        session.heal(holder).await?;
        show_fault(session, holder, board);
        board.tell(format!("{name} woke, and went on with its write."));
        Ok(())
    };
    let played = timeout(session.sale.stack.run().options().ttl + SCENE_PATIENCE, play).await;
    if let Err(why) = played.unwrap_or_else(|_| Err(Error::setup("it took too long"))) {
        board.tell(format!("The pause was given up: {why}."));
    }
}

/// Shows a change at once, where the node's next probe could take a second.
fn show_fault(session: &Session, node: usize, board: &Board) {
    let record = session.sale.stack.in_force().into_iter().find(|fault| fault.node == Some(node));
    board.view().nodes[node].fault = record.as_ref().map(|record| record.fault);
    board.tell(format!("{} {}.", node_name(node), record.map_or("is healed", |r| r.effect())));
}
