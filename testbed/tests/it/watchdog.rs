use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use baton_common::watchdog::{Group, Signal, Watchdog};
use baton_testbed::{Process, Redis, eventually};
use tokio::io::AsyncReadExt;

/// Runs `script`, and returns once it has printed one byte.
async fn shell(watchdog: &Watchdog, script: &str) -> Group {
    let mut command = Command::new("sh");
    command.args(["-c", script]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut group = watchdog.spawn(command).unwrap();
    group.stdout.as_mut().unwrap().read_u8().await.unwrap();
    group
}

/// Every descendant holds the pipe, so this returns only when all are dead.
async fn last_words(group: &mut Group) -> String {
    let mut words = String::new();
    let read = group.stdout.as_mut().unwrap().read_to_string(&mut words);
    tokio::time::timeout(Duration::from_secs(30), read).await.expect("a process is left").unwrap();
    words
}

#[tokio::test]
async fn no_grandchild_outlives_the_leader() {
    let mut group = shell(&Watchdog::start().unwrap(), "sleep 600 & echo; exit 4").await;
    assert_eq!(group.wait().await.unwrap().code(), Some(4));
    assert_eq!(last_words(&mut group).await, "");
}

#[tokio::test]
async fn stopping_gives_grandchildren_their_grace() {
    let script =
        "(trap 'sleep 0.2; echo tidied; exit' TERM; echo; while :; do sleep 0.05; done) & wait";
    let mut group = shell(&Watchdog::start().unwrap(), script).await;
    assert_eq!(
        group.stop(Duration::from_secs(5)).await.unwrap().signal(),
        Some(Signal::SIGTERM as i32)
    );
    assert_eq!(last_words(&mut group).await, "tidied\n");
}

#[tokio::test]
async fn stopping_kills_what_ignores_the_request() {
    let mut group =
        shell(&Watchdog::start().unwrap(), "trap '' TERM; sleep 600 & echo; wait").await;
    assert_eq!(
        group.stop(Duration::from_millis(50)).await.unwrap().signal(),
        Some(Signal::SIGKILL as i32)
    );
    last_words(&mut group).await;
}

#[tokio::test]
async fn only_the_latest_deadline_kills_and_it_holds_until_the_next() {
    let watchdog = Watchdog::start().unwrap();
    watchdog.set_deadline(Instant::now() + Duration::from_millis(100)).unwrap();
    watchdog.set_deadline(Instant::now() + Duration::from_secs(600)).unwrap();
    let mut group = shell(&watchdog, "sleep 600 & sleep 0.4; echo; wait").await;

    watchdog.set_deadline(Instant::now()).unwrap();
    last_words(&mut group).await;
    let mut late = Command::new("sleep");
    late.arg("600");
    assert_eq!(
        watchdog.spawn(late).unwrap().wait().await.unwrap().signal(),
        Some(Signal::SIGKILL as i32)
    );

    watchdog.set_deadline(Instant::now() + Duration::from_secs(600)).unwrap();
    assert!(shell(&watchdog, "sleep 0.1; echo").await.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_long_command_is_still_watched_after_many_short_and_failed_ones() {
    let watchdog = Watchdog::start().unwrap();
    let mut long = shell(&watchdog, "echo; exec sleep 600").await;
    for _ in 0..500 {
        assert!(watchdog.spawn(Command::new("true")).unwrap().wait().await.unwrap().success());
    }
    let error = watchdog.spawn(Command::new("/no/such/program")).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
    watchdog.set_deadline(Instant::now()).unwrap();
    last_words(&mut long).await;
}

/// Runs itself again as the victim, which owns a paused server.
#[tokio::test]
async fn a_signalled_owner_leaves_no_server_and_no_folder() {
    const ROLE: &str = "BATON_TEST_VICTIM";
    if std::env::var_os(ROLE).is_some() {
        let redis = Redis::start().await.unwrap();
        redis.pause();
        println!(
            "owning {} {}",
            redis.addr(),
            redis.process().folder().parent().unwrap().display()
        );
        std::future::pending::<()>().await;
    }
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["a_signalled_owner_leaves_no_server", "--nocapture"]).env(ROLE, "1");
        let victim = Process::start(&command).unwrap();
        let owned = victim.wait_for_log("owning ").await.unwrap();
        let (addr, folder) = owned.split_once(' ').unwrap();
        assert!(Path::new(folder).exists());
        victim.signal(signal);
        eventually("the folder to go", async || !Path::new(folder).exists()).await;
        eventually("the server to go", async || std::net::TcpStream::connect(addr).is_err()).await;
    }
}
