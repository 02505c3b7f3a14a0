//! Runs an exercise's cases, and tells the student how each went.

use std::process::ExitCode;

/// Why a case did not pass.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    #[error("{0}")]
    Wrong(String),
    #[error("Redis said: {0}")]
    Redis(#[from] redis::RedisError),
    #[error("etcd said: {0}")]
    Etcd(Box<etcd_client::Error>),
}

impl From<etcd_client::Error> for Miss {
    fn from(error: etcd_client::Error) -> Self {
        Self::Etcd(Box::new(error))
    }
}

pub type Outcome = Result<(), Miss>;

/// What must hold, and the trial of it against a server `S`.
pub type Case<'a, S> = (&'a str, &'a dyn Fn(&S) -> Outcome);

pub fn require(holds: bool, otherwise: impl Into<String>) -> Outcome {
    if holds { Ok(()) } else { Err(Miss::Wrong(otherwise.into())) }
}

/// Exits 0 if every case passes, 1 if one fails, and 3 if there was no server to judge against.
pub fn judge<S>(
    start: impl Future<Output = baton_testbed::Result<S>>,
    hint: &str,
    cases: &[Case<S>],
) -> ExitCode {
    let runtime = tokio::runtime::Runtime::new().expect("the system has room for a few threads");
    let _entered = runtime.enter();
    let server = match runtime.block_on(start) {
        Ok(server) => server,
        Err(error) => {
            eprintln!("Nothing was judged: {error}");
            return ExitCode::from(3);
        }
    };
    let mut missed = 0;
    for (claim, trial) in cases {
        match trial(&server) {
            Ok(()) => println!("  ok      {claim}"),
            Err(miss) => {
                missed += 1;
                println!("  MISSED  {claim}\n          {miss}");
            }
        }
    }
    if missed == 0 {
        println!("\nSolved.");
        return ExitCode::SUCCESS;
    }
    println!("\nNot yet. Hint: {hint}");
    ExitCode::FAILURE
}
