//! A client of either feed, which reads only when asked to.

use reqwest::{RequestBuilder, Response};

use super::{DEADLINE, Value, World};

#[derive(Clone, Debug, Default)]
pub struct Event {
    /// Empty for a frame that is no event, such as a comment.
    pub name: String,
    pub id: Option<String>,
    pub data: Value,
    /// The frame as it was sent, without its blank line.
    pub raw: String,
}

pub struct Stream {
    pub response: Response,
    pub ready: Event,
    /// The id that a client would resume from.
    pub cursor: String,
    buffer: Vec<u8>,
    consumed: usize,
}

/// Null for JSON that `Value` cannot hold, such as a lone surrogate.
fn read_data(data: &str) -> Value {
    serde_json::from_str(data)
        .unwrap_or_else(|_| serde_json::from_str(data).map(|serde::de::IgnoredAny| Value::Null).unwrap())
}

impl Event {
    fn parse(raw: &str) -> Self {
        let field = |name: &str| raw.lines().find_map(|line| Some(line.strip_prefix(name)?.trim_start()));
        Self {
            name: field("event:").unwrap_or_default().into(),
            id: field("id:").map(String::from),
            data: field("data:").map_or(Value::Null, read_data),
            raw: raw.into(),
        }
    }

    /// Such as `created groceries/1`, `access.changed grocery,recipe` or `stream.reset bulk_change`.
    pub fn summary(&self) -> String {
        let resources = self.data["resources"].as_array().map(|names| names.iter().filter_map(Value::as_str));
        let resources = resources.map(|names| names.collect::<Vec<_>>().join(","));
        let detail = self.data["path"].as_str().or(self.data["reason"].as_str()).or(resources.as_deref());
        format!("{} {}", self.name.trim_start_matches("resource."), detail.unwrap_or_default()).trim_end().into()
    }
}

pub fn summary(events: &[Event]) -> Vec<String> {
    events.iter().map(Event::summary).collect()
}

impl Stream {
    /// Reads up to `stream.ready`.
    pub async fn open(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert!(response.status() == 200, "{} {}", response.status(), response.text().await.unwrap());
        Self::begin(response).await.expect("the stream ended before stream.ready")
    }

    pub async fn begin(response: Response) -> Option<Self> {
        let url_cursor =
            response.url().query_pairs().find(|(name, _)| name == "last_event_id").map(|(_, id)| id.into());
        let mut stream = Self {
            response,
            ready: Event::default(),
            cursor: url_cursor.unwrap_or_default(),
            buffer: Vec::new(),
            consumed: 0,
        };
        stream.ready = stream.next_or_end().await?;
        assert_eq!(stream.ready.name, "stream.ready");
        if stream.ready.data["resumed"] == false {
            stream.cursor = stream.ready.data["last_event_id"].as_str().unwrap().into();
        }
        Some(stream)
    }

    pub fn resumed(&self) -> bool {
        self.ready.data["resumed"].as_bool().unwrap()
    }

    /// Any frame. `None` once the connection has ended, cleanly or not.
    pub async fn frame(&mut self) -> Option<Event> {
        let mut searched = self.consumed;
        loop {
            if let Some(found) = self.buffer[searched..].windows(2).position(|pair| pair == b"\n\n") {
                let event = Event::parse(std::str::from_utf8(&self.buffer[self.consumed..searched + found]).unwrap());
                self.consumed = searched + found + 2;
                self.cursor = event.id.clone().unwrap_or(std::mem::take(&mut self.cursor));
                return Some(event);
            }
            self.buffer.drain(..std::mem::take(&mut self.consumed));
            searched = self.buffer.len().saturating_sub(1);
            let chunk = tokio::time::timeout(DEADLINE, self.response.chunk()).await.expect("the stream fell silent");
            self.buffer.extend(chunk.ok()??);
        }
    }

    /// The next event that is not a checkpoint.
    pub async fn next_or_end(&mut self) -> Option<Event> {
        let started = std::time::Instant::now();
        loop {
            assert!(started.elapsed() < DEADLINE, "no event came");
            if let Some(event) = Some(self.frame().await?).filter(is_news) {
                return Some(event);
            }
        }
    }

    pub async fn next(&mut self) -> Event {
        self.next_or_end().await.expect("the stream ended")
    }

    /// Every event up to the sequence `head`, or to the stream's end. Checkpoints prove that nothing else is coming.
    pub async fn up_to(&mut self, head: i64) -> Vec<Event> {
        let sequence = |id: &str| id.rsplit(['.', ':']).next().unwrap().parse::<i64>().unwrap_or(-1);
        let joined_at = sequence(self.ready.data["last_event_id"].as_str().unwrap());
        let (mut events, mut progressed) = (Vec::new(), std::time::Instant::now());
        while sequence(&self.cursor) < head {
            let Some(event) = self.frame().await else { break };
            // A stream that began at the head has no id to send.
            if event.raw.starts_with(':') && self.cursor.is_empty() && joined_at >= head {
                break;
            }
            progressed = if event.id.is_some() { std::time::Instant::now() } else { progressed };
            assert!(progressed.elapsed() < DEADLINE, "the stream stopped at {}, short of {head}", self.cursor);
            events.extend(Some(event).filter(is_news));
        }
        events
    }

    /// All that this stream gets of what has committed so far.
    pub async fn drain(&mut self, world: &World, tenant: &str) -> Vec<Event> {
        self.up_to(world.head(tenant).await).await
    }

    /// [`Self::drain`], as summaries.
    pub async fn heard(&mut self, world: &World, tenant: &str) -> Vec<String> {
        summary(&self.drain(world, tenant).await)
    }
}

fn is_news(event: &Event) -> bool {
    !event.name.is_empty() && event.name != "stream.checkpoint"
}
