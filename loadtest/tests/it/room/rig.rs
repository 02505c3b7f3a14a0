//! A running `loadtest up`, on free ports.

use std::net::SocketAddr;
use std::process::Command;

use baton_common::http::{Client, client};
use baton_testbed::{Process, eventually};
use http_body_util::BodyExt;
use hyper::{Method, Request};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::PROGRAM;

pub struct Room {
    pub process: Process,
    pub door: SocketAddr,
    pub desk: SocketAddr,
    pub token: String,
    client: Client,
}

impl Room {
    pub async fn up(flags: &str) -> Self {
        let mut command = Command::new(PROGRAM);
        command.args(["up", "--listen", "127.0.0.1:0"]).args(flags.split_whitespace());
        let process = Process::start(&command).unwrap();
        let page = process.wait_for_log("Control room  http://").await.unwrap();
        let (desk, token) = page.split_once("/#").unwrap();
        let sale = process.wait_for_log("-d30s http://").await.unwrap();
        let door = sale.strip_suffix("/seckill/item1").unwrap().parse().unwrap();
        let (desk, client) = (desk.parse().unwrap(), client());
        Self { process, door, desk, token: token.to_owned(), client }
    }

    pub async fn state(&self) -> Value {
        self.call(Method::GET, self.desk, "/state", Value::Null).await.1
    }

    /// Waits until the value at a JSON pointer into the state is this one.
    pub async fn shows(&self, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        let shown = async || {
            let state = self.state().await;
            if state.pointer(pointer) == Some(&value) { Ok(state) } else { Err(state) }
        };
        eventually(&format!("{pointer} to be {value}"), shown).await
    }

    pub async fn try_command(&self, command: Value) -> (u16, Value) {
        self.call(Method::POST, self.desk, "/command", command).await
    }

    pub async fn command(&self, command: Value) {
        assert_eq!(self.try_command(command).await, (204, Value::Null));
    }

    /// Plays the scene to its end. A busy machine can miss the holder, and is told to try again.
    pub async fn pause_a_holder(&self, strategy: &str) {
        let scene = json!({ "pause_holder": { "strategy": strategy } });
        self.command(scene.clone()).await;
        let has_woken = async || {
            let news = self.state().await["news"].to_string();
            if news.contains("try again") {
                self.command(scene.clone()).await;
            }
            news.contains("woke")
        };
        eventually("the holder to wake", has_woken).await;
    }

    /// As `wrk` does.
    pub async fn buy(&self) -> u16 {
        self.call(Method::GET, self.door, "/seckill/item1", Value::Null).await.0
    }

    pub async fn call(
        &self,
        method: Method,
        to: SocketAddr,
        path: &str,
        json: Value,
    ) -> (u16, Value) {
        let body = if json.is_null() { String::new() } else { json.to_string() };
        let request = Request::builder().method(method).uri(format!("http://{to}{path}"));
        let request = request.header("Authorization", format!("Bearer {}", self.token));
        let response = self.client.request(request.body(body.into()).unwrap()).await.unwrap();
        let (head, body) = response.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        (head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default())
    }
}

/// Sends a request with exactly these headers, and gives the whole reply.
pub async fn raw(to: SocketAddr, request: &str, headers: &str, body: &str) -> String {
    let length = body.len();
    let text = format!(
        "{request} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    let (mut stream, mut reply) = (TcpStream::connect(to).await.unwrap(), String::new());
    stream.write_all(text.as_bytes()).await.unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}
