//! Three-member etcd, passwords and TLS.

use baton_testbed::{Etcd, EtcdCluster, Login, Security, Transport, eventually};

use crate::rig::{Node, Rig, scheduler};

/// Hurts the leader or a follower, which is the member that the node talks to.
async fn work_resumes_with_no_duplicate(hurt_leader: bool, hurt: fn(&Etcd)) {
    let cluster = EtcdCluster::start().await.unwrap();
    let leader = cluster.leader().await.unwrap().addr();
    let mut members: Vec<_> = cluster.members().iter().map(|member| member.addr()).collect();
    members.sort_by_key(|member| (*member == leader) != hurt_leader);
    let [victim, second, third] = members[..] else { panic!("{members:?}") };

    let rig = Rig::on(format!("etcd://{second},{third}"), cluster).await;
    let url = format!("etcd://{victim},{second},{third}");
    let _node = Node::start(&url, "node", &["--lease-ttl=3s"]).await;
    rig.add_frequent("job", "").await;
    rig.has_started("job", 2).await;
    let victim = rig.etcd.members().iter().find(|member| member.addr() == victim).unwrap();
    hurt(victim);
    rig.goes_on("job", "node").await;

    // The node's watch must have moved too.
    let late = rig.job("late", baton_scheduler::Schedule::every(crate::rig::OFTEN), "");
    eventually("the cluster takes writes", async || rig.client.add(late.clone()).await).await;
    rig.has_started("late", 1).await;
    victim.resume();
    rig.goes_on("job", "node").await;
    rig.audit("job").await;
}

#[tokio::test]
async fn work_resumes_with_no_duplicate_after_the_leader_is_killed() {
    work_resumes_with_no_duplicate(true, |member| member.kill()).await;
}

#[tokio::test]
async fn work_resumes_with_no_duplicate_after_the_leader_freezes() {
    work_resumes_with_no_duplicate(true, |member| member.pause()).await;
}

#[tokio::test]
async fn work_resumes_with_no_duplicate_after_our_member_hangs() {
    work_resumes_with_no_duplicate(false, |member| member.pause()).await;
}

#[tokio::test]
async fn jobs_run_with_a_password_and_a_client_certificate_and_a_wrong_password_is_named() {
    let security = Security { login: Login::User, transport: Transport::MutualTls };
    let etcd = Etcd::start_secured(security, &[]).await.unwrap();
    let rig = Rig::on(etcd.url(), etcd).await;
    let node = rig.node("node", &[]).await;
    rig.add_frequent("job", "").await;
    rig.has_started("job", 2).await;
    rig.audit("job").await;

    let (user, host) = (rig.url.split(':').nth(1).unwrap(), rig.url.split_once('@').unwrap().1);
    let refused = scheduler(&["--etcd", &format!("etcd:{user}:hunter2@{host}"), "node"]).await;
    assert!(
        !refused.err.contains("hunter2") && !node.log().contains(rig.etcd.secrets().password())
    );
    refused.fails(1, "password");
}
