use std::time::{Duration, Instant};

use baton_testbed::{Proxy, Redis, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

struct Scene {
    redis: Redis,
    proxy: Proxy,
    client: TcpStream,
}

impl Scene {
    /// A client whose connection is known to be through.
    async fn new() -> Self {
        let redis = Redis::start_volatile().await.unwrap();
        let proxy = Proxy::start(redis.addr()).await.unwrap();
        let client = TcpStream::connect(proxy.addr()).await.unwrap();
        let mut scene = Self { redis, proxy, client };
        scene.send("SET n 0").await;
        assert_eq!(scene.reply().await.unwrap(), "+OK");
        scene
    }

    async fn reconnect(&mut self) {
        self.client = TcpStream::connect(self.proxy.addr()).await.unwrap();
    }

    async fn send(&mut self, line: &str) {
        // On a cut link this may fail, which the reply shows.
        let _ = self.client.write_all(format!("{line}\r\n").as_bytes()).await;
    }

    /// `None` if the connection ended.
    async fn reply(&mut self) -> Option<String> {
        let mut reply = Vec::new();
        self.client.read_buf(&mut reply).await.ok().filter(|length| *length > 0)?;
        Some(String::from_utf8(reply).unwrap().trim().to_owned())
    }

    async fn stored(&self) -> u32 {
        self.redis.query(&["GET", "n"]).await.unwrap()
    }
}

#[tokio::test]
async fn a_healthy_link_counts_round_trips_and_no_disturbance() {
    let mut scene = Scene::new().await;
    scene.send("INCR n\r\nINCR n").await;
    scene.reply().await.unwrap();
    assert_eq!((scene.proxy.traffic().round_trips, scene.proxy.traffic().disturbed()), (2, 0));
}

#[tokio::test]
async fn a_delay_holds_a_reply_back_until_its_time_or_the_healing() {
    let mut scene = Scene::new().await;
    scene.proxy.delay(Duration::from_millis(100));
    let sent = Instant::now();
    scene.send("INCR n").await;
    scene.reply().await.unwrap();
    assert!(sent.elapsed() >= Duration::from_millis(100));

    scene.proxy.delay(Duration::from_secs(3600));
    scene.send("INCR n").await;
    eventually("the second delay", async || scene.proxy.traffic().delayed == 2).await;
    scene.proxy.heal();
    assert_eq!(scene.reply().await.unwrap(), ":2");
}

#[tokio::test]
async fn a_cut_resets_open_connections_however_soon_it_is_healed() {
    let mut scene = Scene::new().await;
    scene.proxy.cut();
    scene.proxy.heal();
    assert_eq!(scene.reply().await, None);
    scene.reconnect().await;
    scene.send("INCR n").await;
    assert_eq!(scene.reply().await.unwrap(), ":1");
}

#[tokio::test]
async fn a_cut_link_refuses_new_connections() {
    let mut scene = Scene::new().await;
    scene.proxy.cut();
    if let Ok(client) = TcpStream::connect(scene.proxy.addr()).await {
        scene.client = client;
        scene.send("INCR n").await;
        assert_eq!(scene.reply().await, None);
    }
    assert_eq!(scene.stored().await, 0);
}

#[tokio::test]
async fn a_black_hole_delivers_on_healing() {
    let mut scene = Scene::new().await;
    scene.proxy.black_hole();
    scene.send("INCR n").await;
    eventually("stuck traffic", async || scene.proxy.traffic().held == 1).await;
    assert_eq!(scene.stored().await, 0);
    scene.proxy.heal();
    assert_eq!(scene.reply().await.unwrap(), ":1");
}

#[tokio::test]
async fn a_dropped_reply_hides_a_write_that_applied() {
    let mut scene = Scene::new().await;
    scene.proxy.drop_replies();
    scene.send("INCR n").await;
    eventually("the drop", async || scene.proxy.traffic().dropped == 1).await;
    scene.proxy.heal();
    assert_eq!((scene.reply().await, scene.stored().await), (None, 1));
}

#[tokio::test]
async fn only_the_chosen_reply_is_dropped() {
    let mut scene = Scene::new().await;
    scene.proxy.drop_reply_to("INCR");
    scene.send("PING").await;
    assert_eq!(scene.reply().await.unwrap(), "+PONG");
    scene.send("INCR n").await;
    assert_eq!(scene.reply().await, None);
    scene.reconnect().await;
    scene.send("INCR n").await;
    assert_eq!(scene.reply().await.unwrap(), ":2");
}

#[tokio::test]
async fn a_held_request_lands_after_its_sender_hung_up_and_overtook_it() {
    let mut scene = Scene::new().await;
    scene.proxy.hold_open_connections();
    scene.send("SET n 1").await;
    scene.reconnect().await;
    scene.send("SET n 2").await;
    scene.reply().await.unwrap();
    assert_eq!(scene.stored().await, 2);
    scene.proxy.heal();
    eventually("the late write", async || scene.stored().await == 1).await;
}
