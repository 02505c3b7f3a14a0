//! Passwords, users and TLS.

use std::time::Duration;

use baton_lock::{Error, connect};
use baton_testbed::{Etcd, Login, Proxy, Redis, RedisCluster, Security, Server, Transport};

use crate::bed::{Bed, LONG_TTL, Store};
use crate::hand_over;

const USER_OVER_TLS: Security = Security { login: Login::User, transport: Transport::Tls };
const PASSWORD: Security = Security { login: Login::Password, transport: Transport::Plain };

async fn works(url: &str) {
    hand_over("a", &connect(url).await.unwrap(), &connect(url).await.unwrap()).await;
}

async fn refusal(url: &str, server: &Server) -> String {
    let error = connect(url).await.unwrap_err();
    let shown = format!("{error} {error:?}");
    assert!(!shown.contains(server.secrets().password()), "{shown}");
    shown.to_lowercase()
}

async fn admits_only_the_right_password_and_authority(server: &Server) {
    let (url, password) = (server.url(), server.secrets().password());
    works(&url).await;
    assert!(!format!("{:?}", connect(&url).await.unwrap()).contains(password));
    let wrong_password = refusal(&url.replace(password, &format!("{password}x")), server).await;
    assert!(wrong_password.contains("password"), "{wrong_password}");
    let wrong_authority = refusal(&url.replace("ca.pem", "client.pem"), server).await;
    assert!(wrong_authority.contains("certificate"), "{wrong_authority}");
}

#[tokio::test]
async fn redis_takes_a_user_and_tls() {
    let redis = Redis::start_secured(USER_OVER_TLS, &[]).await.unwrap();
    admits_only_the_right_password_and_authority(&redis).await;
}

#[tokio::test]
async fn a_redis_cluster_takes_a_user_and_tls() {
    let cluster = RedisCluster::start_with(0, USER_OVER_TLS).await.unwrap();
    works(&cluster.url()).await;
}

#[tokio::test]
async fn a_redis_user_without_our_channels_is_refused_at_start_up() {
    let redis = Redis::start_secured(PASSWORD, &[]).await.unwrap();
    redis
        .query::<()>(&[
            "ACL",
            "SETUSER",
            "ann",
            "on",
            ">pw",
            "~*",
            "+@all",
            "-@dangerous",
            "resetchannels",
        ])
        .await
        .unwrap();
    let url = format!("redis://ann:pw@{}", redis.addr());
    assert!(refusal(&url, &redis).await.contains("channel"));
    redis.query::<()>(&["ACL", "SETUSER", "ann", "&baton-lock:*"]).await.unwrap();
    works(&url).await;
}

#[tokio::test]
async fn etcd_takes_a_user_and_a_client_certificate() {
    let security = Security { transport: Transport::MutualTls, ..USER_OVER_TLS };
    let etcd = Etcd::start_secured(security, &[]).await.unwrap();
    admits_only_the_right_password_and_authority(&etcd).await;
}

#[tokio::test]
async fn an_etcd_auth_token_that_is_no_longer_valid_is_renewed_unnoticed() {
    let etcd = Etcd::start_secured(PASSWORD, &["--auth-token-ttl=1"]).await.unwrap();
    let (ours, theirs) = (connect(&etcd.url()).await.unwrap(), connect(&etcd.url()).await.unwrap());
    hand_over("a", &ours, &theirs).await;
    let guard = ours.with_ttl(LONG_TTL).lock("kept").await.unwrap();
    // Asking whether a token has expired would renew it.
    tokio::time::sleep(Duration::from_millis(2500)).await;
    hand_over("b", &ours, &theirs).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_zookeeper_prefix_belongs_to_the_user_who_first_used_it() {
    let Bed { store: Store::ZooKeeper(zookeeper), name } = Bed::zookeeper().await else {
        unreachable!()
    };
    works(&format!("zk://ann:right@{}/{name}", zookeeper.addr())).await;
    let intruder = connect(&format!("zk://ann:wrong@{}/{name}", zookeeper.addr())).await;
    assert!(matches!(intruder, Err(Error::Unavailable(_))), "{intruder:?}");
}

#[tokio::test]
async fn a_zookeeper_that_hangs_up_is_reported_with_the_likely_causes() {
    let Bed { store: Store::ZooKeeper(zookeeper), .. } = Bed::zookeeper().await else {
        unreachable!()
    };
    let link = Proxy::start(zookeeper.addr()).await.unwrap();
    link.cut();
    let refusal = refusal(&zookeeper.url_via(&link), zookeeper).await;
    assert!(refusal.contains("tls") && refusal.contains("maxclientcnxns"), "{refusal}");
}

/// A forbidden name shares each batch with a permitted one.
async fn a_forbidden_name_harms_no_other(url: &str) {
    let locks = connect(url).await.unwrap().with_ttl(LONG_TTL);
    let guard = locks.lock("/mine/a").await.unwrap();
    let keep_refreshing = async {
        loop {
            guard.refresh().await.unwrap();
        }
    };
    tokio::select! {
        refused = locks.try_lock("/theirs/a") => assert!(matches!(refused, Err(Error::Unavailable(_)))),
        never = keep_refreshing => never,
    }
    guard.release().await.unwrap();
    // It would wait out the TTL for a clean-up that can never succeed.
    crate::in_time(locks.shutdown()).await;
}

#[tokio::test]
async fn a_name_that_redis_forbids_harms_no_other() {
    let redis = Redis::start_secured(PASSWORD, &[]).await.unwrap();
    let rules = "ACL SETUSER ann on >pw +@all -@dangerous ~/mine/* ~baton-lock:* &baton-lock:*";
    redis.query::<()>(&rules.split(' ').collect::<Vec<_>>()).await.unwrap();
    a_forbidden_name_harms_no_other(&format!("redis://ann:pw@{}", redis.addr())).await;
}

#[tokio::test]
async fn a_name_that_etcd_forbids_harms_no_other() {
    let etcd = Etcd::start_secured(PASSWORD, &[]).await.unwrap();
    let add_user = async |mut root: etcd_client::Client| {
        root.role_add("mine").await?;
        root.role_grant_permission(
            "mine",
            etcd_client::Permission::read_write("/mine/").with_prefix(),
        )
        .await?;
        root.user_add("ann", "pw", None).await?;
        root.user_grant_role("ann", "mine").await
    };
    etcd.client().await.unwrap().with_timeout(LONG_TTL).call(add_user).await.unwrap();
    a_forbidden_name_harms_no_other(&format!("etcd://ann:pw@{}/mine", etcd.addr())).await;
}
