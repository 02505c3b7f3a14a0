use baton_common::url::StoreKind;
use baton_common::{causes, etcd, redis};
use baton_testbed::{
    Etcd, Login, Redis, RedisCluster, RedisSentinel, Secrets, Security, Transport,
};

use crate::etcd_connection::put;
use crate::parsed;

const PASSWORD_AND_TLS: Security = Security { login: Login::Password, transport: Transport::Tls };
const USER_AND_CERTIFICATE: Security =
    Security { login: Login::User, transport: Transport::MutualTls };

/// Connects as a program does at start-up, and then writes.
async fn start_up(url: &str) -> Result<(), String> {
    let url = parsed(url);
    if url.kind == StoreKind::Etcd {
        let connection = etcd::Etcd::connect(&url).await.map_err(|error| causes(&error))?;
        put(&connection, "key").await.map_err(|error| causes(&error))?;
    } else {
        let mut connection = redis::Redis::connect(&url).await.map_err(|error| causes(&error))?;
        ::redis::cmd("SET").arg("key").arg(1).exec_async(&mut connection).await.unwrap();
    }
    Ok(())
}

/// The right URL gets in, and each usual mistake is refused with its cause.
async fn check(url: String, secrets: &Secrets) {
    start_up(&url).await.unwrap();

    let stranger = Redis::start_secured(USER_AND_CERTIFICATE, &[]).await.unwrap();
    let swapped = |url: &str, name| {
        url.replace(
            secrets.file(name).to_str().unwrap(),
            stranger.secrets().file(name).to_str().unwrap(),
        )
    };
    let (scheme, place) = (url.split_once("://").unwrap().0, url.split_once('@').unwrap().1);
    // Given no password, etcd takes the name in a client's certificate for the user.
    let nameless =
        if scheme == "etcd" && url.contains("cert=") { "permission" } else { "password" };
    let mut mistakes = vec![
        (url.replace(secrets.password(), "wrong"), "password"),
        (format!("{scheme}://{place}"), nameless),
        (swapped(&url, "ca.pem"), "certificate"),
        (url.replace("ca.pem", "absent.pem"), "absent.pem"),
        (url.split_once('?').unwrap().0.to_owned(), "tls"),
    ];
    if let Some((anonymous, _)) = url.split_once("&cert=") {
        mistakes.push((anonymous.to_owned(), "certificate"));
        mistakes.push((swapped(&swapped(&url, "client.pem"), "client.key"), "certificate"));
    }
    let mut unclear = Vec::new();
    for (url, cause) in mistakes {
        let error = start_up(&url).await.unwrap_err();
        if !error.to_lowercase().contains(cause) || error.contains(secrets.password()) {
            unclear.push((cause, error));
        }
    }
    assert_eq!(unclear, []);
}

#[tokio::test]
async fn redis_admits_the_right_secrets_and_names_each_wrong_one() {
    for security in [PASSWORD_AND_TLS, USER_AND_CERTIFICATE] {
        let redis = Redis::start_secured(security, &[]).await.unwrap();
        check(redis.url(), redis.secrets()).await;
    }
}

#[tokio::test]
async fn sentinel_admits_the_right_secrets_and_names_each_wrong_one() {
    let group = RedisSentinel::start_with(1, USER_AND_CERTIFICATE).await.unwrap();
    check(group.url(), group.servers()[0].secrets()).await;
}

#[tokio::test]
async fn a_cluster_admits_the_right_secrets_and_names_each_wrong_one() {
    let cluster = RedisCluster::start_with(0, USER_AND_CERTIFICATE).await.unwrap();
    check(cluster.url(), cluster.servers()[0].secrets()).await;
}

#[tokio::test]
async fn etcd_admits_the_right_secrets_and_names_each_wrong_one() {
    for security in [PASSWORD_AND_TLS, USER_AND_CERTIFICATE] {
        let etcd = Etcd::start_secured(security, &[]).await.unwrap();
        check(etcd.url(), etcd.secrets()).await;
    }
}
