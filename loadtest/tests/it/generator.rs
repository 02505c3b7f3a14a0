//! The generator stays honest whatever the server does.

use std::process::Command;

use baton_loadtest::Verdict;
use baton_testbed::{Process, Signal, eventually, temp_dir};

use crate::stub::{Flaw, Stub};
use crate::support::{PROGRAM, Ran, finish, loadtest, violated};

fn against(stub: &Stub, flags: &str) -> Ran {
    loadtest(&format!("sale --json --target {} {flags}", stub.url))
}

#[test]
fn any_server_that_speaks_the_api_is_judged_and_left_as_it_was_found() {
    let stub = Stub::start(Flaw::None);
    let ran = against(&stub, "--items 3 --stock 10 --buyers 90 --connections 4").exits(0);
    let summary = ran.summary();
    assert_eq!((summary.count("sold"), summary.count("sold_out")), (30, 60));
    assert_eq!(stub.items(), 0);
}

#[test]
fn ctrl_c_leaves_no_item_on_the_target() {
    let stub = Stub::start(Flaw::None);
    let (runtime, dir) = (tokio::runtime::Runtime::new().unwrap(), temp_dir().unwrap());
    let mut command = Command::new(PROGRAM);
    command.args(["sale", "--target", &stub.url, "--rate", "20", "--duration", "1h"]);
    let status = runtime.block_on(async {
        let run = Process::start(command.current_dir(dir.path())).unwrap();
        eventually("a purchase", async || stub.asked() > 0).await;
        assert_eq!(stub.items(), 1);
        run.signal(Signal::SIGINT);
        run.wait().await.unwrap()
    });
    assert_eq!((status.code(), stub.items()), (Some(3), 0));
}

#[test]
fn a_server_that_oversells_by_one_is_caught() {
    let ran = against(&Stub::start(Flaw::Oversells), "--stock 10 --buyers 50").exits(1);
    assert_eq!(violated(&ran.summary()), ["no oversell"]);
}

#[test]
fn requests_that_are_never_answered_end_as_unknown_at_their_deadline() {
    let stub = Stub::start(Flaw::NeverAnswers);
    let ran = against(&stub, "--buyers 6 --connections 3 --timeout 200ms --retries 1").exits(3);
    let summary = ran.summary();
    assert_eq!((summary.count("unknown"), summary.total.count), (12, 12));
    assert!(summary.total.latency.p50_us >= 199_000);
}

#[test]
fn a_stall_under_a_fixed_rate_shows_in_the_percentiles() {
    // However few the connections that were caught in it.
    for connections in [1, 4] {
        let flags = format!("--rate 250 --buyers 400 --connections {connections}");
        let summary = against(&Stub::start(Flaw::StallsOnce), &flags).exits(0).summary();
        assert!(summary.total.latency.p90_us > 700_000, "{:?}", summary.total);
        let service = summary.service_time.unwrap();
        assert!(service.latency.mean_us < summary.total.latency.mean_us, "{service:?}");
    }
}

#[test]
fn a_target_slower_than_the_rate_is_said_to_have_missed_it() {
    // A queue of what fell due would need gigabytes.
    let flags = "--rate 100000000 --duration 1s --connections 2";
    let summary = against(&Stub::start(Flaw::Slow(50)), flags).exits(0).summary();
    assert!(summary.warnings[0].contains("was missed"), "{:?}", summary.warnings);
}

#[test]
fn requests_in_flight_when_time_is_up_are_drained() {
    let stub = Stub::start(Flaw::Slow(1_500));
    let summary = against(&stub, "--duration 1s --connections 8").exits(0).summary();
    assert_eq!((summary.count("sold"), summary.total.count), (stub.asked(), stub.asked()));
}

#[test]
fn a_run_that_sold_nothing_is_inconclusive() {
    let summary = against(&Stub::start(Flaw::None), "--stock 0 --buyers 20").exits(3).summary();
    assert_eq!((summary.verdict, summary.count("sold_out")), (Verdict::Inconclusive, 20));
}

#[test]
fn limits_on_latency_and_rate_fail_a_run() {
    let flags = "--buyers 4 --connections 1 --max-p99 10ms --min-rate 100";
    let summary = against(&Stub::start(Flaw::Slow(50)), flags).exits(1).summary();
    assert_eq!(violated(&summary), ["p99 at most 10 ms", "at least 100 answers a second"]);
    let flags = "--buyers 4 --connections 1 --max-p99 1h --min-rate 0.001";
    against(&Stub::start(Flaw::Slow(50)), flags).exits(0);
}

#[test]
fn running_out_of_file_descriptors_is_not_blamed_on_the_server() {
    let stub = Stub::start(Flaw::None);
    let limited = ["-c", r#"ulimit -n 64 && exec "$@""#, "sh", PROGRAM];
    let sale = ["sale", "--target", &stub.url, "--connections", "200"];
    finish(Command::new("sh").args(limited).args(sale))
        .exits(3)
        .complains("the load generator, not the server, ran out of file descriptors");
    assert_eq!(stub.items(), 0);
}
