//! The HTTP API.

use baton_testbed::eventually;
use serde_json::Value;

use crate::rig::Rig;

#[tokio::test]
async fn every_documented_operation_needs_the_admin_token() {
    let rig = Rig::start().await;
    let node = rig.node("node", &[]).await;
    let document: Value =
        serde_json::from_str(&node.http("GET /openapi.json", "").await.1).unwrap();
    let mut operations = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace("{name}", "job"));
            assert_eq!(node.http_as("wrong", &line, "").await.0, 401, "{line}");
            operations += 1;
        }
    }
    assert_eq!(operations, 12);
}

#[tokio::test]
async fn jobs_are_managed_over_http_and_their_runs_show_in_the_metrics() {
    let rig = Rig::start().await;
    let node = rig.node("node", &[]).await;
    let job = r#"{"cron": "@yearly", "command": "echo hi"}"#;
    for (line, body, status, expected) in [
        ("PUT /jobs/a%2Fb", job, 201, "added"),
        ("PUT /jobs/a%2Fb", job, 200, "unchanged"),
        ("PUT /jobs/c", r#"{"evry": "1s"}"#, 400, "unknown field `evry`"),
        ("POST /jobs/a%2Fb/pause", "", 200, r#""paused":true"#),
        ("POST /jobs/a%2Fb/trigger?wait=true", "", 200, r#""output":"hi\n""#),
        ("POST /jobs/a%2Fb/resume", "", 200, r#""paused":false"#),
        ("GET /jobs/a%2Fb/runs?last=1", "", 200, r#""state":"succeeded""#),
        ("GET /jobs", "", 200, r#""name":"a/b""#),
        ("GET /nodes", "", 200, r#""partitions":64"#),
        ("GET /next?cron=@yearly&after=2030-06-01T00:00:00Z&count=1", "", 200, "2031-01-01T00"),
        ("POST /import?dry_run=true", "@daily true", 200, "crontab:true-"),
        ("POST /apply?prune=true", "[[job]]\nname='c'\nevery='1h'\ncommand='true'", 200, "removed"),
        ("DELETE /jobs/c", "", 204, ""),
        ("GET /jobs/c", "", 404, "no job named"),
    ] {
        let reply = node.http(line, body).await;
        assert!(reply.0 == status && reply.1.contains(expected), "{line}: {reply:?}");
    }
    assert_eq!(node.metric("scheduler_lateness_seconds_count").await, 1.0);
    for metric in [r#"scheduler_runs_total{state="succeeded"}"#, "scheduler_etcd_size_bytes"] {
        eventually(metric, async || node.metric(metric).await > 0.0).await;
    }
}
