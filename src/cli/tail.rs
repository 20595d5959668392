//! `rowcast tail`.

use std::io::{IsTerminal, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use eventsource_stream::{Event, Eventsource};
use futures_util::StreamExt;
use reqwest::{RequestBuilder, Response, StatusCode};
use serde_json::json;

use super::config_file::ConfigFile;
use super::{output, serve};
use crate::model::row::{Row, member};

/// The gateway sends a keepalive every 25 s.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Tail {
    #[command(flatten)]
    file: ConfigFile,
    /// A JWT or a personal access token
    #[arg(long, env = "ROWCAST_TOKEN", hide_env_values = true)]
    token: String,
    /// The gateway; by default, the file's server.listen
    #[arg(long, env = "ROWCAST_URL")]
    url: Option<String>,
    /// Only these resources, separated by commas
    #[arg(long)]
    resources: Option<String>,
    /// Only records that match; it needs one resource
    #[arg(long)]
    filter: Option<String>,
    /// Also show what a delete took along
    #[arg(long)]
    side_effects: bool,
    /// Begin after this event id
    #[arg(long, value_name = "ID")]
    last_event_id: Option<String>,
}

/// Why one connection ended.
enum End {
    Retry(String),
    OutputClosed,
}

impl Tail {
    pub async fn run(self) -> Result<()> {
        let stop = serve::stop_signal()?;
        let url = self.events_url()?;
        let client = reqwest::Client::builder().read_timeout(READ_TIMEOUT).connect_timeout(CONNECT_TIMEOUT).build()?;
        let mut cursor = self.last_event_id.clone().unwrap_or_default();
        let mut last_reason = String::new();
        loop {
            let request = client.get(url.clone()).bearer_auth(self.token.trim()).header("last-event-id", &cursor);
            let began_at = cursor.clone();
            let Some(End::Retry(reason)) = stop.run_until_cancelled(follow(request, &mut cursor)).await.transpose()?
            else {
                return Ok(());
            };
            if reason != last_reason || cursor != began_at {
                eprintln!("{}; trying {} again", output::printable(&reason), url.origin().ascii_serialization());
            }
            last_reason = reason;
            tokio::time::sleep(RETRY_DELAY.mul_f64(0.5 + rand::random::<f64>())).await;
        }
    }

    fn events_url(&self) -> Result<url::Url> {
        let base = match &self.url {
            Some(url) => url.trim_end_matches('/').to_owned(),
            None => {
                let mut server =
                    self.file.load().context("give --url, or a file that says where the gateway listens")?.server;
                if server.listen.ip().is_unspecified() {
                    server.listen.set_ip(Ipv4Addr::LOCALHOST.into());
                }
                format!("{}://{}", if server.tls_cert.is_some() { "https" } else { "http" }, server.listen)
            }
        };
        let side_effects = self.side_effects.then(|| "true".to_owned());
        let query = [("resources", &self.resources), ("filter", &self.filter), ("side_effects", &side_effects)];
        let query = query.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let url = url::Url::parse_with_params(&format!("{base}/api/events"), query).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https")).context("--url must look like http://127.0.0.1:8080")
    }
}

async fn follow(request: RequestBuilder, cursor: &mut String) -> Result<End> {
    let response = match request.send().await {
        Ok(response) => response,
        Err(error) if error.is_builder() => bail!("the token or the event id holds a character that a header cannot"),
        Err(error) => return Ok(End::Retry(anyhow::Error::from(error).root_cause().to_string())),
    };
    let status = response.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        return Ok(End::Retry(format!("the gateway answered {status}")));
    }
    if response.headers().get("content-type").is_none_or(|kind| !kind.as_bytes().starts_with(b"text/event-stream")) {
        let reply: serde_json::Value = response.json().await.unwrap_or_default();
        bail!("{status}: {}", output::printable(reply["message"].as_str().unwrap_or("that is not an event stream")));
    }
    print_events(response, cursor).await
}

async fn print_events(response: Response, cursor: &mut String) -> Result<End> {
    let mut events = response.bytes_stream().eventsource();
    let is_terminal = std::io::stdout().is_terminal();
    while let Some(Ok(event)) = events.next().await {
        let data = Row::from_object(&event.data).context("an event's data is not a JSON object")?;
        advance_cursor(cursor, &event, &data);
        if event.event == "stream.checkpoint" {
            continue;
        }
        let line = if is_terminal { output::printable(&describe(&event, &data)) } else { json_line(&event) };
        if writeln!(std::io::stdout(), "{line}").is_err() {
            return Ok(End::OutputClosed);
        }
    }
    Ok(End::Retry("the stream ended".into()))
}

/// Whether it is about the stream itself. The parser gives such an event the id of the one before.
fn is_control(event: &Event) -> bool {
    event.event.starts_with("stream.")
}

fn advance_cursor(cursor: &mut String, event: &Event, data: &Row) {
    match event.event.as_str() {
        "stream.ready" if data.get("resumed") == Some("false") => {
            if !cursor.is_empty() {
                eprintln!("could not resume, so events may have been missed");
            }
            *cursor = data.text("last_event_id").unwrap_or_default().into();
        }
        "stream.reset" => *cursor = data.text("resume_after_event_id").unwrap_or_default().into(),
        "stream.checkpoint" => cursor.clone_from(&event.id),
        _ if is_control(event) => {}
        _ => cursor.clone_from(&event.id),
    }
}

fn json_line(event: &Event) -> String {
    let id = if is_control(event) { None } else { Some(&event.id) };
    format!(r#"{{"event":{},"id":{},"data":{}}}"#, json!(event.event), json!(id), event.data)
}

/// Such as `17:02:11  updated  groceries/1  by Sam  checked=true`.
fn describe(event: &Event, data: &Row) -> String {
    let now = jiff::Timestamp::now();
    let time = data.text("update_time").and_then(|time| time.parse().ok()).unwrap_or(now);
    let time = time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%H:%M:%S");
    let Some(verb) = event.event.strip_prefix("resource.") else {
        return format!("{time}  {}  {}", event.event, event.data);
    };
    let mut line = format!("{time}  {verb:7}  {}", data.text("path").unwrap_or_default());
    if let Some(actor) = data.text("actor_name").or(data.text("actor")) {
        line += &format!("  by {actor}");
    }
    let record = data.get("record").unwrap_or_default();
    match data.get("changed_fields").and_then(|names| serde_json::from_str::<Vec<String>>(names).ok()) {
        Some(names) => {
            line.extend(names.iter().map(|name| format!("  {name}={}", member(record, name).unwrap_or("?"))))
        }
        None => line += format!("  {record}").trim_end(),
    }
    line
}
