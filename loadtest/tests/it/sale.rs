//! The sale on real nodes, with and without faults.

use std::time::Duration;

use baton_loadtest::sale::{self, Strategy};
use baton_loadtest::{Fault, Options, Verdict};
use baton_testbed::temp_dir;

use crate::support::{loadtest, options, violated};

#[test]
fn impatient_buyers_of_skewed_items_get_true_answers() {
    let crowd = "--buyers 300 --clicks 3 --quantity 3 --per-buyer-limit 4 --resend 30";
    let args =
        format!("sale --json --items 5 --skew 1 --stock 150 {crowd} --notify --connections 12");
    let summary = loadtest(&args).exits(0).summary();
    for outcome in ["sold", "replayed", "sold_out", "limit_reached"] {
        assert!(summary.count(outcome) > 0, "no {outcome}");
    }
    assert!(summary.check("every order is notified").unwrap().examined >= summary.count("sold"));
}

#[test]
fn the_sale_survives_every_fault_and_each_is_seen_to_bite() {
    let args = "sale --json --faults all --seed 7 --ttl 500ms --rate 100 --connections 30";
    let summary = loadtest(args).exits(0).summary();
    let mut faults: Vec<_> =
        summary.faults.iter().filter(|f| f.took_effect).map(|f| f.fault).collect();
    faults.sort();
    assert_eq!(faults, Fault::ALL[..7]);
    assert!(summary.count("sold_out") > 0, "no sell-out was there for a fault to spoil");
}

#[test]
fn a_fault_is_healed_while_all_traffic_is_stuck_behind_it() {
    // Were healing to wait for a request, the run would take an hour.
    let args =
        "sale --json --faults pause --nodes 1 --ttl 300ms --connections 1 --timeout 1h --rate 50";
    let summary = loadtest(args).exits(0).summary();
    assert!(summary.total.latency.max_us > 300_000);
}

#[test]
fn faults_that_come_after_the_sell_out_prove_nothing() {
    let dir = temp_dir().unwrap();
    let options =
        Options { nodes: 1, duration: Some(Duration::from_millis(1)), ..options(dir.path()) };
    let config =
        sale::Config { stock: 1, rate: Some(50.0), connections: 1, options, ..Default::default() };
    let summary =
        tokio::runtime::Runtime::new().unwrap().block_on(sale::run_with(&config, async |stack| {
            baton_testbed::eventually("a sale", async || stack.answers() > 0).await;
            tokio::time::sleep(Duration::from_secs(2)).await;
            stack.strike(Fault::Pause, 0, Duration::from_millis(100)).await
        }));
    let summary = summary.unwrap();
    assert_eq!(summary.verdict, Verdict::Inconclusive);
    assert!(summary.reason().contains("faults met live work"), "{}", summary.reason());
}

#[test]
fn selling_with_no_lock_is_caught() {
    let args = "sale --json --strategy unlocked --stock 5 --buyers 60 --work 300ms";
    assert_eq!(violated(&loadtest(args).exits(1).summary()), [sale::NO_OVERSELL]);
}

#[tokio::test]
async fn a_paused_holder_oversells_unless_its_write_is_checked() {
    for (strategy, expected) in
        [(Strategy::Textbook, &[sale::NO_OVERSELL][..]), (Strategy::Fenced, &[])]
    {
        let dir = temp_dir().unwrap();
        let options = Options { ttl: Duration::from_secs(1), ..options(dir.path()) };
        let summary = sale::with_paused_holder(strategy, options).await.unwrap();
        assert_eq!(violated(&summary), expected);
        assert_ne!(summary.verdict, Verdict::Inconclusive, "{}", summary.reason());
    }
}
