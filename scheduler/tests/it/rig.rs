//! A private etcd, nodes on it, and a witness: a file to which each run adds a line.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::Request;
use baton_scheduler::{Action, Client, Command, Job, Run, RunState, Schedule};
use baton_testbed::{Etcd, Process, eventually, temp_dir};
use http_body_util::BodyExt;
use jiff::Timestamp;

pub const SCHEDULER: &str = env!("CARGO_BIN_EXE_scheduler");
pub const ADMIN_TOKEN: &str = "open-sesame";
pub const OFTEN: Duration = Duration::from_millis(100);
/// For nodes that a test kills or freezes. The others get a lease that outlasts a busy machine.
pub const SHORT_LEASE: &str = "--lease-ttl=2s";

pub struct Rig<Store = Etcd> {
    pub etcd: Store,
    pub url: String,
    pub client: Client,
    folder: tempfile::TempDir,
}

pub struct Node {
    process: Process,
    pub addr: SocketAddr,
}

/// One start of a job, as the job itself saw it.
#[derive(Debug)]
pub struct Start {
    pub scheduled_at: Timestamp,
    pub attempt: u32,
    pub token: u64,
    pub node: String,
}

/// A named pipe that a run and its descendants hold open for as long as any of them lives.
pub struct Lifeline(File);

#[derive(Debug)]
pub struct Printed {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Rig {
    pub async fn start() -> Self {
        let etcd = Etcd::start().await.unwrap();
        Self::on(etcd.url(), etcd).await
    }
}

impl<Store> Rig<Store> {
    pub async fn on(url: String, etcd: Store) -> Self {
        let client = Client::connect(&url.parse().unwrap()).await.unwrap();
        Self { etcd, url, client, folder: temp_dir().unwrap() }
    }

    pub async fn node(&self, name: &str, flags: &[&str]) -> Node {
        Node::start(&self.url, name, flags).await
    }

    pub async fn cli(&self, args: &[&str]) -> Printed {
        scheduler(&[&["--etcd", &self.url], args].concat()).await
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> String {
        fs::write(self.path(name), text).unwrap();
        self.path(name).display().to_string()
    }

    /// A job that signs the witness, then runs `script` in the rig's folder.
    pub fn job(&self, name: &str, schedule: Schedule, script: &str) -> Job {
        let sign =
            "echo $BATON_SCHEDULED_AT $BATON_ATTEMPT $BATON_TOKEN $BATON_NODE >> $BATON_JOB.starts";
        let command = Command::new(["/bin/sh", "-c", &format!("{sign}\n{script}")]);
        let cwd = Some(self.folder.path().display().to_string());
        let action = Action::Command(Command { cwd, ..command });
        Job { history: 10_000, ..Job::new(name, schedule, action) }
    }

    pub async fn add(&self, job: Job) {
        self.client.add(job).await.unwrap();
    }

    pub async fn add_frequent(&self, name: &str, script: &str) {
        self.add(self.job(name, Schedule::every(OFTEN), script)).await;
    }

    pub async fn run_once(&self, job: Job) -> Run {
        let name = job.name.clone();
        self.add(job).await;
        let at = self.client.trigger(&name).await.unwrap();
        let finished =
            tokio::time::timeout(Duration::from_secs(60), self.client.wait_for(&name, at));
        finished.await.unwrap().unwrap()
    }

    pub fn starts(&self, job: &str) -> Vec<Start> {
        let text = fs::read_to_string(self.path(&format!("{job}.starts"))).unwrap_or_default();
        let start = |line: &str| {
            let words: Vec<&str> = line.split(' ').collect();
            Start {
                scheduled_at: words[0].parse().unwrap(),
                attempt: words[1].parse().unwrap(),
                token: words[2].parse().unwrap(),
                node: words[3].to_owned(),
            }
        };
        text.lines().map(start).collect()
    }

    /// Waits until `node` has started an occurrence of `job` that falls due after this call.
    pub async fn goes_on(&self, job: &str, node: &str) {
        let now = Timestamp::now();
        let is_new = |start: &Start| start.node == node && start.scheduled_at > now;
        eventually(&format!("{node} runs {job}"), async || self.starts(job).iter().any(is_new))
            .await;
    }

    pub async fn has_started(&self, job: &str, times: usize) {
        eventually(&format!("{times} starts of {job}"), async || self.starts(job).len() >= times)
            .await;
    }

    pub async fn run_in_state(&self, job: &str, state: RunState) -> Run {
        let find =
            async || self.client.runs(job).await.ok()?.into_iter().find(|run| run.state == state);
        eventually(&format!("a {state} run of {job}"), find).await
    }

    /// Stops a job that is due every [`OFTEN`], and holds its records against the witness: no
    /// attempt started twice or unclaimed, tokens rose, and no occurrence went unrecorded.
    pub async fn audit(&self, job: &str) -> Vec<Run> {
        self.client.pause(job).await.unwrap();
        let status = eventually("its runs end", async || {
            self.client.show(job).await.ok().filter(|status| status.running + status.waiting == 0)
        })
        .await;
        let (runs, starts) = (self.client.runs(job).await.unwrap(), self.starts(job));
        let mut seen = HashSet::new();
        for start in &starts {
            assert!(seen.insert((start.scheduled_at, start.attempt)), "twice: {start:?}");
            let is_its_record = |run: &Run| {
                (run.scheduled_at, run.attempt, run.token, &run.node)
                    == (start.scheduled_at, start.attempt, Some(start.token), &start.node)
            };
            assert!(runs.iter().any(is_its_record), "no record of {start:?} in {runs:#?}");
        }
        for run in runs.iter().filter(|run| run.state == RunState::Succeeded) {
            assert!(seen.contains(&(run.scheduled_at, run.attempt)), "never started: {run:?}");
        }
        assert!(runs.iter().filter_map(|run| run.token).is_sorted_by(|a, b| a < b), "{runs:#?}");
        let mut covered = status.anchor.unwrap();
        for run in runs.iter().filter(|run| run.attempt == 1) {
            assert_eq!(run.scheduled_at, covered + OFTEN, "{runs:#?}");
            covered = run.skipped_through.unwrap_or(run.scheduled_at);
        }
        assert!(Some(covered) >= status.cursor);
        runs
    }

    /// Make this before the run starts, and begin the job with [`Lifeline::HOLD`].
    pub fn lifeline(&self) -> Lifeline {
        let path = self.path("lifeline");
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        Lifeline(File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path).unwrap())
    }
}

impl Node {
    pub async fn start(url: &str, name: &str, flags: &[&str]) -> Self {
        let mut command = std::process::Command::new(SCHEDULER);
        command.env("BATON_ETCD", url).env("BATON_ADMIN_TOKEN", ADMIN_TOKEN);
        command.env("BATON_LEASE_TTL", "60s").args([
            "node",
            "--name",
            name,
            "--listen=127.0.0.1:0",
        ]);
        let process = Process::start(command.args(flags)).unwrap();
        let node = Self { addr: process.listening_addr().await.unwrap(), process };
        node.is_ready().await;
        node
    }

    pub async fn is_ready(&self) {
        eventually("readiness", async || self.http("GET /readyz", "").await.0 == 200).await;
    }

    /// Sends a request such as `GET /jobs` as the admin, and returns the reply's status and body.
    pub async fn http(&self, line: &str, body: &str) -> (u16, String) {
        self.http_as(ADMIN_TOKEN, line, body).await
    }

    pub async fn http_as(&self, token: &str, line: &str, body: &str) -> (u16, String) {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.addr));
        let request = request.header("authorization", format!("Bearer {token}"));
        let client =
            hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new());
        let reply =
            client.build_http().request(request.body(body.to_owned()).unwrap()).await.unwrap();
        let status = reply.status().as_u16();
        (status, String::from_utf8(reply.collect().await.unwrap().to_bytes().into()).unwrap())
    }

    pub async fn metric(&self, name: &str) -> f64 {
        let (_, page) = self.http("GET /metrics", "").await;
        let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {name} in {page}")).parse().unwrap()
    }

    pub async fn owns(&self, partitions: u8) {
        let owned =
            async || self.metric("scheduler_partitions_owned").await == f64::from(partitions);
        eventually(&format!("the node owns {partitions} partitions"), owned).await;
    }
}

impl Deref for Node {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Lifeline {
    /// Starts a grandchild, and waits for it.
    pub const HOLD: &str = "exec 3> lifeline; sh -c 'sleep 600; true' & wait";

    pub fn is_held(&self) -> bool {
        (&self.0).read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub async fn becomes(&self, held: bool) {
        eventually(&format!("the lifeline is held: {held}"), async || self.is_held() == held).await;
    }
}

impl Printed {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) {
        assert!(self.code == code && self.err.contains(cause), "{self:?}");
    }
}

pub async fn scheduler(args: &[&str]) -> Printed {
    let mut command = tokio::process::Command::new(SCHEDULER);
    let output = command.env_remove("BATON_ETCD").args(args).output().await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Printed { code: output.status.code().unwrap(), out, err }
}

/// A schedule that no test lives to see.
pub fn never() -> Schedule {
    Schedule::every(Duration::from_hours(24 * 365))
}

/// A script that runs until the test writes the file `go`.
pub const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";
