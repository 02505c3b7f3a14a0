use std::time::Duration;

use baton_common::etcd::{Etcd as Connection, EtcdError, Watch, Watched};
use baton_testbed::{Etcd, EtcdCluster, Login, Proxy, Security, eventually};
use etcd_client::{Client, ConnectOptions, Txn, TxnOp};

use crate::parsed;

/// Returns the write's revision.
pub async fn put(connection: &Connection, key: &str) -> Result<i64, EtcdError> {
    let written = connection.txn(Txn::new().and_then([TxnOp::put(key, [0; 100], None)])).await?;
    Ok(written.header().unwrap().revision())
}

async fn next(watch: &mut Watch) -> Watched {
    tokio::time::timeout(Duration::from_secs(60), watch.next()).await.unwrap().unwrap()
}

async fn started(connection: &Connection) -> Watch {
    let mut watch = connection.watch("job/");
    assert!(matches!(next(&mut watch).await, Watched::Started { .. }));
    watch
}

/// The keys that change, up to and including `last`.
async fn changes_until(watch: &mut Watch, last: &str) -> Vec<String> {
    let mut keys = Vec::new();
    while keys.last().is_none_or(|key| key != last) {
        let Watched::Changes(changes) = next(watch).await else { panic!("the watch skipped") };
        keys.extend(
            changes.events().iter().map(|event| event.kv().unwrap().key_str().unwrap().to_owned()),
        );
    }
    keys
}

#[tokio::test]
async fn requests_and_watches_leave_a_hung_member_and_survive_a_dead_leader() {
    let cluster = EtcdCluster::start().await.unwrap();
    let connection = Connection::connect(&parsed(cluster.url())).await.unwrap();
    let mut watch = started(&connection).await;

    // The first member has a head start, so it is the one in use.
    cluster.members()[0].pause();
    eventually("another member", async || put(&connection, "job/a").await).await;
    changes_until(&mut watch, "job/a").await;
    Connection::connect(&parsed(cluster.url()))
        .await
        .expect("a newcomer passes over the hung member");
    cluster.members()[0].resume();

    let leader = cluster.leader().await.unwrap();
    leader.kill();
    cluster.successor_of(leader).await.unwrap();
    eventually("a write under the new leader", async || put(&connection, "job/b").await).await;
    changes_until(&mut watch, "job/b").await;
}

#[tokio::test]
async fn a_watch_resumes_with_no_gap_and_says_when_compaction_made_one() {
    let etcd = Etcd::start().await.unwrap();
    let (direct, link) = (etcd.client().await.unwrap(), Proxy::start(etcd.addr()).await.unwrap());
    let mut watch =
        started(&Connection::connect(&parsed(etcd.url_via(&link))).await.unwrap()).await;
    put(&direct, "job/a").await.unwrap();
    assert_eq!(changes_until(&mut watch, "job/a").await, ["job/a"]);

    link.cut();
    put(&direct, "job/b").await.unwrap();
    put(&direct, "job/c").await.unwrap();
    link.heal();
    assert_eq!(changes_until(&mut watch, "job/c").await, ["job/b", "job/c"]);

    link.cut();
    put(&direct, "job/d").await.unwrap();
    let latest = put(&direct, "job/e").await.unwrap();
    direct.call(|mut client| async move { client.compact(latest, None).await }).await.unwrap();
    link.heal();
    assert!(matches!(next(&mut watch).await, Watched::Started { revision } if revision == latest));
    put(&direct, "job/f").await.unwrap();
    assert_eq!(changes_until(&mut watch, "job/f").await, ["job/f"]);
}

/// etcd accepts a watch from exactly the compacted revision, but no longer has a delete made there.
#[tokio::test]
async fn a_delete_at_the_compacted_revision_is_not_silently_missed() {
    let etcd = Etcd::start().await.unwrap();
    let (direct, link) = (etcd.client().await.unwrap(), Proxy::start(etcd.addr()).await.unwrap());
    let written = put(&direct, "job/a").await.unwrap();
    let mut watch =
        started(&Connection::connect(&parsed(etcd.url_via(&link))).await.unwrap()).await;
    link.cut();
    let delete_and_compact = |mut client: Client| async move {
        client.delete("job/a", None).await?;
        client
            .compact(written + 1, Some(etcd_client::CompactionOptions::new().with_physical()))
            .await
    };
    direct.call(delete_and_compact).await.unwrap();
    put(&direct, "job/b").await.unwrap();
    link.heal();
    if let Watched::Changes(changes) = next(&mut watch).await {
        assert_eq!(changes.events()[0].kv().unwrap().key(), b"job/a");
    }
}

#[tokio::test]
async fn a_full_etcd_says_so() {
    let etcd = Etcd::start_with(&["--quota-backend-bytes=50000"]).await.unwrap();
    let connection = etcd.client().await.unwrap();
    let error = eventually("the quota", async || put(&connection, "key").await.err()).await;
    assert_eq!(error, EtcdError::Full);
}

#[tokio::test]
async fn an_expired_auth_token_is_renewed_unnoticed() {
    let security = Security { login: Login::User, ..Security::default() };
    let etcd = Etcd::start_secured(security, &["--auth-token-ttl=1"]).await.unwrap();
    let (writer, watcher) = (etcd.client().await.unwrap(), etcd.client().await.unwrap());
    // A client that does not renew shows when tokens older than its own have expired.
    let login = ConnectOptions::new().with_user("baton", etcd.secrets().password());
    let mut canary = Client::connect([etcd.addr().to_string()], Some(login)).await.unwrap();
    eventually("the tokens to expire", async || {
        // Each use extends a token.
        tokio::time::sleep(Duration::from_millis(2200)).await;
        canary.get("key", None).await.is_err()
    })
    .await;

    let mut watch = started(&watcher).await;
    put(&writer, "job/a").await.unwrap();
    assert_eq!(changes_until(&mut watch, "job/a").await, ["job/a"]);
}

#[tokio::test]
async fn a_jwt_that_a_change_of_users_outdates_is_replaced() {
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "a key for one test").unwrap();
    let jwt = format!("--auth-token=jwt,sign-method=HS256,priv-key={}", key.path().display());
    let security = Security { login: Login::Password, ..Security::default() };
    let etcd = Etcd::start_secured(security, &[&jwt]).await.unwrap();
    let connection = etcd.client().await.unwrap();
    connection.call(async |mut client| client.role_add("new").await).await.unwrap();
    assert!(matches!(put(&connection, "key").await, Err(EtcdError::Unavailable(_))));
    put(&connection, "key").await.unwrap();
}
