//! One connection through a proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Faults, Link};

const READ_BYTES: usize = 16 * 1024;
/// Reads kept per direction. Beyond this, TCP pushes back on the sender.
const QUEUED_READS: usize = 1024;

/// Numbers the connection at once, so that a fault set after the accept applies to it.
pub(super) fn relay(
    link: Arc<Link>,
    mut client: TcpStream,
    upstream: SocketAddr,
) -> impl Future<Output = ()> {
    let number = {
        let mut traffic = link.traffic.lock();
        traffic.connections += 1;
        traffic.connections - 1
    };
    let connection = Connection {
        link,
        number,
        asked: false.into(),
        doomed: false.into(),
        lost_reply: false.into(),
    };
    async move {
        let end = tokio::select! {
            biased;
            () = connection.until(|faults| faults.cut || number < faults.reset_below) => End::Reset,
            end = connection.forward(&mut client, upstream) => end,
        };
        if let End::Reset = end {
            connection.link.traffic.lock().resets += 1;
            let _ = client.set_zero_linger();
        }
    }
}

enum End {
    Closed,
    Reset,
}

struct Connection {
    link: Arc<Link>,
    number: u64,
    /// A request went out since the last reply.
    asked: AtomicBool,
    /// The next reply is to be replaced by a reset.
    doomed: AtomicBool,
    lost_reply: AtomicBool,
}

type Read = (Instant, Vec<u8>);

impl Connection {
    async fn forward(&self, client: &mut TcpStream, upstream: SocketAddr) -> End {
        self.stall_while(|faults| faults.black_hole).await;
        let Ok(mut server) = TcpStream::connect(upstream).await else { return End::Closed };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let (requests, queued_requests) = mpsc::channel(QUEUED_READS);
        let (replies, queued_replies) = mpsc::channel(QUEUED_READS);
        // Only the server's side ends the connection: held requests outlive their sender.
        let feed = async {
            tokio::join!(
                read_into(from_client, requests),
                read_into(from_server, replies),
                self.deliver_requests(queued_requests, to_server),
            );
            std::future::pending().await
        };
        tokio::select! {
            biased;
            end = feed => end,
            end = self.deliver_replies(queued_replies, to_client) => end,
        }
    }

    async fn deliver_requests(&self, mut queue: mpsc::Receiver<Read>, mut server: WriteHalf<'_>) {
        while let Some((_, request)) = queue.recv().await {
            if self.link.late_request.lock().take_if(|text| contains(&request, text)).is_some() {
                let open = self.link.traffic.lock().connections;
                self.link.faults.send_modify(|faults| faults.hold_below = open);
            }
            self.stall_while(|faults| faults.black_hole || self.number < faults.hold_below).await;
            if self.link.doomed_request.lock().take_if(|text| contains(&request, text)).is_some() {
                self.doomed.store(true, Relaxed);
            }
            self.asked.store(true, Relaxed);
            if server.write_all(&request).await.is_err() {
                return;
            }
        }
        self.until(|faults| !faults.black_hole).await;
        let _ = server.shutdown().await;
    }

    async fn deliver_replies(
        &self,
        mut queue: mpsc::Receiver<Read>,
        mut client: WriteHalf<'_>,
    ) -> End {
        loop {
            let next = tokio::select! {
                biased;
                () = self.until(|faults| !faults.drop_replies), if self.lost_reply.load(Relaxed) => return End::Reset,
                next = queue.recv() => next,
            };
            let Some((read_at, reply)) = next else { break };
            if self.asked.swap(false, Relaxed) {
                self.link.traffic.lock().round_trips += 1;
            }
            if self.doomed.load(Relaxed) {
                self.link.traffic.lock().dropped += 1;
                return End::Reset;
            }
            if self.faults().drop_replies || self.lost_reply.load(Relaxed) {
                self.link.traffic.lock().dropped += 1;
                self.lost_reply.store(true, Relaxed);
                continue;
            }
            let reply = self.link.translations.lock().iter().fold(reply, |reply, (from, to)| {
                String::from_utf8_lossy(&reply).replace(from, to).into_bytes()
            });
            self.delay(read_at).await;
            self.stall_while(|faults| faults.black_hole).await;
            // A client that hung up may still have requests on their way.
            let _ = client.write_all(&reply).await;
        }
        self.until(|faults| !faults.black_hole).await;
        End::Closed
    }

    async fn delay(&self, read_at: Instant) {
        let delay = self.faults().delay;
        if !delay.is_zero() {
            self.link.traffic.lock().delayed += 1;
            let _ = tokio::time::timeout_at(
                read_at + delay,
                self.until(|faults| faults.delay.is_zero()),
            )
            .await;
        }
    }

    async fn stall_while(&self, stalled: impl Fn(&Faults) -> bool) {
        if stalled(&self.faults()) {
            self.link.traffic.lock().held += 1;
            self.until(|faults| !stalled(faults)).await;
        }
    }

    async fn until(&self, condition: impl FnMut(&Faults) -> bool) {
        // The link owns the sender, so the channel cannot close.
        let _ = self.link.faults.subscribe().wait_for(condition).await;
    }

    fn faults(&self) -> Faults {
        *self.link.faults.borrow()
    }
}

async fn read_into(mut socket: ReadHalf<'_>, queue: mpsc::Sender<Read>) {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(length @ 1..) = socket.read(&mut buffer).await {
        if queue.send((Instant::now(), buffer[..length].to_vec())).await.is_err() {
            return;
        }
    }
}

fn contains(bytes: &[u8], text: &[u8]) -> bool {
    text.is_empty() || bytes.windows(text.len()).any(|window| window == text)
}
