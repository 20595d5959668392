//! The servers that Rowcast is compared with.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::net::TcpStream;

use crate::audience::{Audience, Source, stamp};
use crate::load::{Load, Outcome, WRITERS, Writer};
use crate::support::*;

async fn posts(port: u16, request: impl Fn(u64) -> (String, String) + Copy + 'static) -> Load {
    let mut writers = Vec::new();
    for _ in 0..WRITERS {
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        writers.push(Writer::Http(socket, Box::new(request)));
    }
    Load::new(writers)
}

fn record(number: u64, channels: u64, filler: usize) -> String {
    format!(r#"{{"tenant":"{}","stamp":"{}","body":"{}"}}"#, number % channels, stamp(number), "x".repeat(filler))
}

pub async fn nchan(workers: usize, streams: u64, channels: u64, rate: f64) -> (Vec<Outcome>, f64) {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config = format!(
        "load_module /usr/lib/nginx/modules/ngx_nchan_module.so;
         daemon off; pid nginx.pid; worker_processes {workers}; worker_rlimit_nofile 19000; events {{ worker_connections 18000; }}
         http {{ access_log off; {temporary} keepalive_requests 100000000; keepalive_timeout 1h; nchan_shared_memory_size 1024M;
           server {{ listen 127.0.0.1:{port} reuseport backlog=16384; nchan_channel_id $arg_id;
             location /publish {{ nchan_publisher; }}
             location /subscribe {{ nchan_subscriber eventsource; nchan_subscriber_first_message newest; }} }} }}"
    );
    std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let mut nginx =
        Program::serve(Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()), port)
            .await;
    let mut load =
        posts(port, move |number| (format!("/publish?id={}", number % channels), record(number, channels, 200))).await;
    let subscribe = async |seat: u64| Source::request(port, &format!("/subscribe?id={}", seat % channels), "").await;
    let climb = load.climb(rate, async || Audience::gather(streams, channels, subscribe).await).await;
    kill(Pid::from_raw(nginx.process.id().unwrap() as i32), Signal::SIGTERM).unwrap();
    nginx.process.wait().await.unwrap();
    climb
}

/// `None` unless `POCKETBASE` names its binary.
pub async fn pocketbase(streams: u64, channels: u64) -> Option<(Vec<Outcome>, f64)> {
    let (binary, folder, port) = (std::env::var_os("POCKETBASE")?, tempfile::tempdir().unwrap(), free_port());
    let command = |arguments: &[&str]| {
        let mut command = Command::new(&binary);
        command.args(arguments).args(["--dev=false", "--automigrate=false", "--dir"]).arg(folder.path().join("data"));
        command
    };
    let (email, password) = ("bench@example.com", "a long password");
    Program::run(&mut command(&["superuser", "upsert", email, password])).await;
    let _server = Program::serve(&mut command(&["serve", &format!("--http=127.0.0.1:{port}")]), port).await;
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let url = |path: &str| format!("http://127.0.0.1:{port}/api/{path}");
    let post = async |path: &str, token: &str, body: Value| {
        let reply = Reply::to(http.post(url(path)).header("Authorization", token).json(&body)).await;
        assert!(reply.status < 300, "{path}: {}", reply.text);
        reply.json
    };
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let admin = text(
        &post("collections/_superusers/auth-with-password", "", json!({"identity": email, "password": password})).await
            ["token"],
    );
    let field = |name: &str| json!({"name": name, "type": "text"});
    let quick_password = json!({"name": "password", "type": "password", "cost": 4});
    post("collections", &admin, json!({"name": "people", "type": "auth", "fields": [field("tenant"), quick_password]}))
        .await;
    let (rule, fields) = ("tenant = @request.auth.tenant", ["tenant", "stamp", "body"].map(field));
    post(
        "collections",
        &admin,
        json!({"name": "notes", "fields": fields, "listRule": rule, "viewRule": rule, "createRule": ""}),
    )
    .await;
    let mut tokens = Vec::new();
    for seat in 0..streams {
        let person = json!({"email": format!("{seat}@example.com"), "password": password, "passwordConfirm": password, "tenant": (seat % channels).to_string()});
        let id = text(&post("collections/people/records", &admin, person).await["id"]);
        tokens.push(text(&post(&format!("collections/people/impersonate/{id}"), &admin, json!({})).await["token"]));
    }
    let subscribe = async |seat: u64| {
        let (mut response, mut greeting) = (http.get(url("realtime")).send().await.unwrap(), String::new());
        while !greeting.ends_with("\n\n") {
            greeting += &String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap());
        }
        let id = greeting.lines().next().unwrap().trim_start_matches("id:");
        post("realtime", &tokens[seat as usize], json!({"clientId": id, "subscriptions": ["notes/*"]})).await;
        Source::Response(response)
    };
    let mut load =
        posts(port, move |number| ("/api/collections/notes/records".into(), record(number, channels, 130))).await;
    Some(load.climb(2.0, async || Audience::gather(streams, channels, subscribe).await).await)
}
