//! The student's connection, with a judge between each request and the next.

use baton_testbed::Redis as Server;
use redis::{Commands, Connection, ConnectionLike, RedisResult, Value};

use crate::verdict::{Miss, Outcome};

/// Ends a retry loop that would never end by itself.
const MOST_REQUESTS: usize = 10_000;

/// An ordinary blocking Redis connection, as far as the student can tell.
pub struct Redis<'a> {
    connection: Connection,
    requests: usize,
    rival: Option<(usize, Rival<'a>)>,
}

/// Acts on a connection of its own. Its error fails the student's request, unsent.
type Rival<'a> = &'a dyn Fn() -> RedisResult<()>;

impl Redis<'_> {
    pub(crate) fn connect(server: &Server) -> RedisResult<Self> {
        let connection = redis::Client::open(server.url())?.get_connection()?;
        Ok(Self { connection, requests: 0, rival: None })
    }

    /// Connects, and clears what the last case left.
    pub(crate) fn afresh(server: &Server) -> RedisResult<Self> {
        let mut redis = Self::connect(server)?;
        redis.connection.flushall::<()>()?;
        Ok(redis)
    }

    pub(crate) fn requests(&self) -> usize {
        self.requests
    }

    fn before_request(&mut self) -> RedisResult<&mut Connection> {
        self.requests += 1;
        if self.requests > MOST_REQUESTS {
            return Err(std::io::Error::other("too many requests: does a loop never end?").into());
        }
        if let Some((_, rival)) = self.rival.take_if(|(turn, _)| *turn == self.requests) {
            rival()?;
        }
        Ok(&mut self.connection)
    }
}

/// Plays the student's move once for each request that it makes, with the rival acting just before
/// that request, and verifies what each play left behind.
pub(crate) fn race<T>(
    server: &Server,
    prepare: impl Fn(&mut Redis) -> RedisResult<()>,
    student: impl Fn(&mut Redis) -> RedisResult<T>,
    rival: impl Fn(&mut Redis) -> RedisResult<()>,
    verify: impl Fn(&mut Redis, T) -> Outcome,
) -> Outcome {
    let rival = || rival(&mut Redis::connect(server)?);
    for turn in 1..=MOST_REQUESTS {
        let mut judge = Redis::afresh(server)?;
        prepare(&mut judge)?;
        let mut redis = Redis { rival: Some((turn, &rival)), ..Redis::connect(server)? };
        let answer = student(&mut redis)?;
        match redis.requests {
            0 => return Err(Miss::Wrong("you never asked Redis".to_owned())),
            requests if requests < turn => break,
            _ => verify(&mut judge, answer).map_err(|miss| {
                Miss::Wrong(format!("it happened before your request {turn}: {miss}"))
            })?,
        }
    }
    Ok(())
}

impl ConnectionLike for Redis<'_> {
    fn req_packed_command(&mut self, command: &[u8]) -> RedisResult<Value> {
        self.before_request()?.req_packed_command(command)
    }

    fn req_packed_commands(
        &mut self,
        commands: &[u8],
        skip: usize,
        take: usize,
    ) -> RedisResult<Vec<Value>> {
        self.before_request()?.req_packed_commands(commands, skip, take)
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }

    fn check_connection(&mut self) -> bool {
        self.connection.check_connection()
    }

    fn is_open(&self) -> bool {
        self.connection.is_open()
    }
}
