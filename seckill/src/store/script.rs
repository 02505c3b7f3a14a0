//! Lua scripts, and calls of them.

use redis::{Cmd, ToRedisArgs};

/// Joins pieces of Lua into a `static` [`Script`], since scripts cannot import one another.
macro_rules! script {
    ($($piece:expr),+) => {
        std::sync::LazyLock::new(|| $crate::store::Script::new([$($piece),+].join("\n")))
    };
}
pub(crate) use script;

pub const CLOCK: &str = include_str!("lua/clock.lua");
pub const SALE: &str = include_str!("lua/sale.lua");

pub struct Script {
    pub(super) source: String,
    pub(super) hash: String,
}

/// A command for the writer. It must be safe to send twice.
#[derive(Clone)]
pub struct Write {
    pub(super) command: Cmd,
    /// What Redis must have loaded first.
    pub(super) script: Option<&'static Script>,
    pub(super) followed_up: bool,
}

impl Script {
    pub fn new(source: String) -> Self {
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }

    pub fn call(&'static self, keys: &[&str]) -> Write {
        let mut command = Cmd::with_capacity(24, 512);
        command.arg("EVALSHA").arg(&self.hash).arg(keys.len()).arg(keys);
        Write { command, script: Some(self), followed_up: false }
    }
}

impl Write {
    pub fn command(command: Cmd) -> Self {
        Self { command, script: None, followed_up: false }
    }

    pub fn arg(mut self, arg: impl ToRedisArgs) -> Self {
        self.command.arg(arg);
        self
    }

    /// Marks a write whose sender may have another ready as soon as it is answered.
    pub fn followed_up(self) -> Self {
        Self { followed_up: true, ..self }
    }

    /// `None` is sent as an empty string, so that later arguments keep their places.
    pub fn optional(self, arg: Option<impl ToRedisArgs>) -> Self {
        match arg {
            Some(arg) => self.arg(arg),
            None => self.arg(""),
        }
    }
}
