//! Flags, the run folder, and judging a saved run again.

use std::fs;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use crate::stub::{Flaw, Stub};
use crate::support::{Ran, loadtest, violated};

fn saved_run() -> Ran {
    let stub = Stub::start(Flaw::None);
    let flags = "--stock 20 --buyers 50 --connections 2 --admin-token hunter2";
    loadtest(&format!("sale --json --target {} {flags}", stub.url)).exits(0)
}

#[test]
fn wrong_usage_names_its_cause_and_leaves_nothing() {
    let target = format!("--target http://{}", baton_testbed::free_addr());
    let cases = [
        ("sale --faults fire".to_owned(), "the faults are kill, pause"),
        ("sale --faults clock-skew".to_owned(), "clock-skew does not apply"),
        (format!("sale --faults kill {target}"), "only servers that loadtest starts"),
        (format!("sale --strategy script {target}"), "cannot be used with"),
        (format!("sale {}", target.replace("http", "https")), "no TLS"),
        ("sale --nodes 0".to_owned(), "--nodes must be"),
        ("sale --rate 0".to_owned(), "--rate must be"),
        ("sale --rate NaN".to_owned(), "--rate must be"),
        ("sale --connections 2".to_owned(), "--connections must be"),
        ("sale --duration 10".to_owned(), "write it like 500ms"),
        ("sale --strategy textbook --backend etcd".to_owned(), "only --backend redis"),
        ("check nowhere".to_owned(), "not the folder of a finished run"),
        ("bench generator --case nothing".to_owned(), "--list has the names"),
    ];
    for (args, cause) in cases {
        let ran = loadtest(&args).exits(2).complains(cause);
        assert_eq!(fs::read_dir(ran.cwd.path()).unwrap().count(), 0, "{args}");
    }
}

#[test]
fn a_target_that_is_down_is_named() {
    let addr = baton_testbed::free_addr();
    loadtest(&format!("sale --target http://{addr}"))
        .exits(1)
        .complains(&format!("cannot reach http://{addr}"));
}

#[test]
fn the_run_folder_has_the_summary_a_standard_log_and_a_page_that_stands_alone() {
    let ran = saved_run();
    let read = |name| fs::read_to_string(ran.folder().join(name)).unwrap();
    assert_eq!(read("summary.json"), ran.stdout);

    let log = read("latency.hlog");
    let tags = IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) => Some(interval.tag().map(|tag| tag.as_str())),
        _ => None,
    });
    assert_eq!(tags.take(3).collect::<Vec<_>>(), [None, Some("sold"), Some("sold_out")]);

    let page = read("report.html");
    assert_eq!(page.matches("<svg").count(), 5);
    assert!(page.contains("--stock 20") && !page.contains("<script") && !page.contains("src="));
    assert!(!page.contains("hunter2") && !ran.stdout.contains("hunter2"));
}

#[test]
fn a_saved_run_is_judged_again_from_its_history_alone() {
    let ran = saved_run();
    let check = || loadtest(&format!("check --json {}", ran.folder().display()));
    let as_json =
        |ran: &Ran| serde_json::to_value((ran.summary().checks, ran.summary().outcomes)).unwrap();
    assert_eq!(as_json(&check().exits(0)), as_json(&ran));

    // Saved again by a spreadsheet, with one order taken out.
    let orders = ran.folder().join("history/orders.csv");
    let text = fs::read_to_string(&orders).unwrap();
    let kept: Vec<_> = text.lines().take(20).collect();
    fs::write(&orders, format!("\u{feff}{}\r\n\r\n", kept.join("\r\n"))).unwrap();
    let summary = check().exits(1).summary();
    assert!(violated(&summary).contains(&"every acknowledged order is stored"));

    fs::write(&orders, "item,buyer,quantity,order\n1,two,1,x\n").unwrap();
    check().exits(1).complains("orders.csv").complains("line: 2");
    fs::write(&orders, vec![0; 5 << 20]).unwrap();
    check().exits(1).complains("a row of over 4 MiB");
    let manifest = ran.folder().join("history/manifest.json");
    let mut edited: serde_json::Value =
        serde_json::from_slice(&fs::read(&manifest).unwrap()).unwrap();
    edited["ended_us"] = u64::MAX.into();
    fs::write(&manifest, edited.to_string()).unwrap();
    check().exits(1).complains("its start and end are impossible");
    fs::write(&manifest, r#"{"format": 2}"#).unwrap();
    check().exits(1).complains("it has format 2");
}

#[test]
fn a_finished_run_is_never_overwritten() {
    let ran = saved_run();
    loadtest(&format!("sale --out {}", ran.folder().display()))
        .exits(2)
        .complains("already holds a run");
    let text = loadtest(&format!("check {}", ran.folder().display())).exits(0).stdout;
    assert!(text.contains("✓ no oversell") && text.contains("PASS"), "{text}");
}
