//! The real binary, serving, and requests to it.

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{DEADLINE, Stream, Value, eventually};

/// Killed when dropped.
pub struct Gateway {
    pub url: String,
    pub admin: String,
    pub http: Client,
    pub pid: i32,
    process: Child,
    log: Arc<Mutex<String>>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null unless the body is JSON.
    pub json: Value,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.timeout(DEADLINE).send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    /// Such as `401 invalid_token`, or `200`.
    pub fn outcome(&self) -> String {
        self.json["code"].as_str().map_or(self.status.to_string(), |code| format!("{} {code}", self.status))
    }
}

impl Gateway {
    pub async fn start(mut command: Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, log) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), Arc::<Mutex<String>>::default());
        let written = log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                *written.lock() += &(line + "\n");
            }
        });
        let (pid, http) = (process.id().unwrap() as i32, Client::builder().no_proxy().build().unwrap());
        let mut gateway = Self { url: String::new(), admin: String::new(), http, pid, process, log };
        let listening = || gateway.log.lock().lines().find(|line| line.contains("\"listening\"")).map(String::from);
        eventually("the gateway listens", async || {
            assert!(gateway.process.try_wait().unwrap().is_none(), "the gateway ended");
            listening().is_some()
        })
        .await;
        let line: Value = serde_json::from_str(&listening().unwrap()).unwrap();
        gateway.url = line["url"].as_str().unwrap().into();
        gateway.admin = format!("http://{}", line["admin"].as_str().unwrap());
        gateway
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid), signal).unwrap();
    }

    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        tokio::time::timeout(DEADLINE, self.process.wait()).await.unwrap().unwrap()
    }

    pub fn request(&self, method: &str, path: &str, token: &str) -> RequestBuilder {
        self.http.request(method.parse().unwrap(), format!("{}{path}", self.url)).bearer_auth(token)
    }

    pub async fn get(&self, path: &str, token: &str) -> Reply {
        Reply::to(self.request("GET", path, token)).await
    }

    pub async fn send(&self, method: &str, path: &str, token: &str, body: Value) -> Reply {
        Reply::to(self.request(method, path, token).json(&body)).await
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().unwrap().parse().unwrap()
    }

    /// The record feed. `query` is empty, or begins with `?`.
    pub async fn stream(&self, token: &str, query: &str) -> Stream {
        Stream::open(self.request("GET", &format!("/api/events{query}"), token)).await
    }

    pub async fn resume(&self, token: &str, cursor: &str) -> Stream {
        Stream::open(self.request("GET", "/api/events", token).header("Last-Event-ID", cursor)).await
    }

    /// A series, named with its labels. 0 if it is absent.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = Reply::to(self.http.get(format!("{}/metrics", self.admin))).await.text;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0.0)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("the log of gateway {}:\n{log}", self.pid);
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
