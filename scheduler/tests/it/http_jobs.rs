//! Jobs that are HTTP requests.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode};
use baton_scheduler::{Action, CancellationToken, HttpRequest, Job, RunState};
use baton_testbed::Proxy;
use parking_lot::Mutex;

use crate::rig::{OFTEN, Rig, never};

type Requests = Arc<Mutex<Vec<(Method, HeaderMap, String)>>>;

/// A server that refuses every first attempt.
fn reluctant_server() -> (std::net::SocketAddr, Requests) {
    let requests = Requests::default();
    let seen = Arc::clone(&requests);
    let answer = async move |method, headers: HeaderMap, body| {
        let is_first = headers["baton-attempt"] == "1";
        seen.lock().push((method, headers, body));
        if is_first { (StatusCode::BAD_GATEWAY, "not yet") } else { (StatusCode::OK, "done") }
    };
    let listener = baton_common::http::listen(([127, 0, 0, 1], 0).into()).unwrap();
    let addr = listener.local_addr().unwrap();
    let routes = Router::new().fallback(answer);
    tokio::spawn(baton_common::http::serve(listener, routes, CancellationToken::new()));
    (addr, requests)
}

#[tokio::test]
async fn attempts_carry_the_jobs_request_and_share_an_idempotency_key() {
    let rig = Rig::start().await;
    let (_node, (addr, requests)) = (rig.node("node", &[]).await, reluctant_server());
    let request = HttpRequest {
        method: "PUT".into(),
        headers: [("X-Team".into(), "ops".into())].into(),
        body: Some("hello".into()),
        ..HttpRequest::post(format!("http://{addr}/hook"))
    };
    let job = Job::new("café", never(), Action::Http(request));
    let run = rig.run_once(Job { retries: 1, backoff: OFTEN, ..job }).await;
    assert_eq!(
        (run.state, run.http_status, &*run.output),
        (RunState::Succeeded, Some(200), "done")
    );
    assert_eq!(rig.client.runs("café").await.unwrap()[0].http_status, Some(502));

    let [(_, first, _), (method, second, body)] = &requests.lock()[..] else { panic!("not two") };
    assert_eq!((method, body.as_str()), (&Method::PUT, "hello"));
    assert_eq!(first["idempotency-key"], second["idempotency-key"]);
    for (name, value) in [
        ("x-team", "ops"),
        ("baton-job", "caf%C3%A9"),
        ("baton-node", "node"),
        ("baton-token", &run.token.unwrap().to_string()),
        ("baton-scheduled-at", &run.scheduled_at.to_string()),
    ] {
        assert_eq!(second[name], value);
    }
}

#[tokio::test]
async fn a_request_whose_outcome_is_unknown_is_not_sent_again() {
    let rig = Rig::start().await;
    let (_node, (addr, requests)) = (rig.node("node", &[]).await, reluctant_server());
    let link = Proxy::start(addr).await.unwrap();
    let action = Action::Http(HttpRequest::post(format!("http://{}/hook", link.addr())));

    link.drop_reply_to("/hook");
    let run = rig.run_once(Job::new("reset", never(), action.clone())).await;
    assert_eq!((run.state, run.http_status, requests.lock().len()), (RunState::Failed, None, 1));

    link.drop_replies();
    let job =
        Job { timeout: Some(Duration::from_millis(500)), ..Job::new("silent", never(), action) };
    assert_eq!(rig.run_once(job).await.state, RunState::TimedOut);
    assert!(requests.lock().len() <= 2);
}
