//! The front door, and that nothing is left running however a run ends.

use std::process::{Command, Stdio};
use std::sync::Arc;

use baton_loadtest::{Fault, sale};
use baton_testbed::{Signal, eventually, temp_dir};
use nix::sys::signal::kill;
use parking_lot::Mutex;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};
use tokio::net::TcpStream;

use crate::support::{PROGRAM, loadtest, options};

/// Each living process, with its parent.
fn living() -> Vec<(Pid, Option<Pid>)> {
    let mut system = System::new().unwrap();
    let wanted = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
    let alive = system.processes().values().filter(|it| it.status() != ProcessStatus::Zombie);
    alive.map(|process| (process.pid(), process.parent())).collect()
}

#[test]
fn the_demo_passes_ours_and_catches_the_textbook_designs() {
    let ran = loadtest("demo --buyers 1000 --duration 200ms --out demo").exits(0);
    for line in ["exactly 100 units are sold", "after sell-out", "sells unit 6 of 5", "is frozen"] {
        assert!(ran.stdout.contains(line), "no {line:?} in {}", ran.stdout);
    }
    assert_eq!(ran.stdout.matches("CAUGHT").count(), 2, "{}", ran.stdout);
    let page = std::fs::read_to_string(ran.cwd.path().join("demo/report.html")).unwrap();
    let link = "textbook-late/report.html";
    assert!(page.contains(link) && ran.cwd.path().join("demo").join(link).exists());
}

#[tokio::test]
async fn no_child_outlives_ctrl_c_or_sigkill() {
    for (signal, code) in [(Signal::SIGINT, Some(3)), (Signal::SIGKILL, None)] {
        let dir = temp_dir().unwrap();
        let mut command = Command::new(PROGRAM);
        command.args(["demo", "--buyers", "1000000000"]).current_dir(dir.path());
        let mut demo = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let children = eventually("a watchdog, Redis and three nodes", async || {
            let is_child = |(_, parent): &(_, _)| *parent == Some(Pid::from_u32(demo.id()));
            let children: Vec<_> =
                living().into_iter().filter(is_child).map(|(pid, _)| pid).collect();
            (children.len() >= 5).then_some(children)
        })
        .await;

        kill(nix::unistd::Pid::from_raw(demo.id() as i32), signal).unwrap();
        assert_eq!(demo.wait().unwrap().code(), code);
        let all_gone = async || living().iter().all(|(pid, _)| !children.contains(pid));
        eventually("every child to end", all_gone).await;
    }
}

#[tokio::test]
async fn no_server_outlives_a_panic_even_if_it_is_frozen() {
    let dir = temp_dir().unwrap();
    let config =
        sale::Config { rate: Some(10.0), options: options(dir.path()), ..Default::default() };
    let addrs = Arc::new(Mutex::new(Vec::new()));
    let run = sale::run_with(&config, async |stack| {
        let redis = stack.store_url(0).trim_start_matches("redis://").parse().unwrap();
        addrs.lock().extend(stack.addrs().into_iter().chain([redis]));
        stack.inject(Fault::Pause, 0).await?;
        panic!("on purpose");
    });
    let unwound = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(run));
    assert!(unwound.await.is_err());

    let addrs = addrs.lock().clone();
    assert_eq!(addrs.len(), 4);
    for addr in addrs {
        assert!(TcpStream::connect(addr).await.is_err(), "{addr} still listens");
    }
}
