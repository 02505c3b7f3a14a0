use std::process::Stdio;
use std::time::Duration;

use baton_common::watchdog::{Group, Watchdog};
use baton_testbed::find_program;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::LOCKCTL;

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// An interactive shell on a pseudo-terminal, where `$RUN` is `lockctl run job --`.
struct Session(Group);

impl Session {
    async fn open() -> Self {
        let mut command = std::process::Command::new(find_program("python-with-redis").unwrap());
        // A test run that was started in the background ignores SIGINT, and so would the shell.
        let shell = "import pty, signal; signal.signal(signal.SIGINT, signal.SIG_DFL); pty.spawn(['sh', '-i'])";
        command.args(["-c", shell]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command
            .env("PS1", "prompt>")
            .env("RUN", format!("{LOCKCTL} --url memory:// run job --ttl 1m --"));
        let mut session = Self(Watchdog::start().unwrap().spawn(command).unwrap());
        session.press("", "prompt>").await;
        session
    }

    /// Types `keys`, and returns the screen's new text once it ends with `awaited`.
    async fn press(&mut self, keys: &str, awaited: &str) -> String {
        self.0.stdin.as_mut().unwrap().write_all(keys.as_bytes()).await.unwrap();
        let mut screen = String::new();
        while !screen.ends_with(awaited) {
            let byte = tokio::time::timeout(
                Duration::from_secs(30),
                self.0.stdout.as_mut().unwrap().read_u8(),
            )
            .await;
            screen.push(
                byte.unwrap_or_else(|_| panic!("no {awaited:?} in {screen:?}")).unwrap().into(),
            );
        }
        screen
    }
}

// The terminal echoes what is typed, so each awaited word is one that only running can produce.

#[tokio::test]
async fn a_command_reads_the_terminal_through_ctrl_z_and_fg() {
    let mut session = Session::open().await;
    session.press("$RUN sh -c 'while read word; do echo got $word; done'\none\n", "got one").await;
    session.press(CTRL_Z, "prompt>").await;
    session.press("fg\ntwo\n", "got two").await;
}

#[tokio::test]
async fn a_command_in_a_pipeline_gets_the_terminal_when_it_asks() {
    let mut session = Session::open().await;
    session.press("$RUN sh -c 'read word; echo got $word' | cat\none\n", "got one").await;
}

#[tokio::test]
async fn a_script_gets_the_terminal_back_and_ends_on_ctrl_c() {
    let mut session = Session::open().await;
    let script =
        "sh -c '$RUN true; read word; echo got $word; $RUN cat -n; echo went on $word'\none\n";
    session.press(script, "got one").await;
    session.press("two\n", "1\ttwo").await;
    assert!(!session.press(CTRL_C, "prompt>").await.contains("went on"));
}
