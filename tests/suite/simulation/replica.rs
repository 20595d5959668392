//! A client that keeps a copy of what it may read, by listing and then obeying the record feed.

use std::collections::BTreeMap;

use super::model::RESOURCES;
use crate::support::*;

const COLLECTIONS: [&str; 3] = ["lists", "lists/-/items", "lists/-/items/-/notes"];

/// Page sizes. Small pages matter only while writers run, and are slow.
pub const SMALL_PAGES: u32 = 3;
pub const ONE_PAGE: u32 = 100;

pub struct Replica {
    token: String,
    side_effects: bool,
    page_size: u32,
    stream: Stream,
    /// Each record's name, by path.
    pub records: BTreeMap<String, u64>,
}

/// Returns the list's cursor.
async fn refetch(
    gateway: &Gateway,
    token: &str,
    page_size: u32,
    depth: usize,
    records: &mut BTreeMap<String, u64>,
) -> String {
    records.retain(|path, _| path.split('/').count() != 2 * depth + 2);
    let mut page_token = String::new();
    loop {
        let reply = gateway
            .get(&format!("/api/aep/{}?max_page_size={page_size}&page_token={page_token}", COLLECTIONS[depth]), token)
            .await;
        assert_eq!(reply.status, 200, "{}", reply.text);
        let results = reply.json["results"].as_array().unwrap();
        records.extend(
            results.iter().map(|record| (record["path"].as_str().unwrap().into(), record["name"].as_u64().unwrap())),
        );
        page_token = reply.json["next_page_token"].as_str().unwrap().into();
        if page_token.is_empty() {
            return reply.json["last_event_id"].as_str().unwrap().into();
        }
    }
}

/// Whether the event has all of a resource fetched again, which makes an earlier fetch pointless.
fn refetches(event: &Event, resource: &Value) -> bool {
    event.name == "stream.reset"
        || event.name == "access.changed" && event.data["resources"].as_array().unwrap().contains(resource)
}

impl Replica {
    pub async fn open(gateway: &Gateway, token: &str, side_effects: bool, page_size: u32) -> Self {
        let mut records = BTreeMap::new();
        let cursor = refetch(gateway, token, page_size, 0, &mut records).await;
        for depth in 1..3 {
            refetch(gateway, token, page_size, depth, &mut records).await;
        }
        let stream = gateway.stream(token, &format!("?side_effects={side_effects}&last_event_id={cursor}")).await;
        for depth in (0..3).filter(|_| !stream.resumed()) {
            refetch(gateway, token, page_size, depth, &mut records).await;
        }
        Self { token: token.into(), side_effects, page_size, stream, records }
    }

    /// Resumes at another gateway. False if that refused the cursor, so that all had to be fetched again.
    pub async fn reconnect(&mut self, gateway: &Gateway) -> bool {
        let query = format!("?side_effects={}&last_event_id={}", self.side_effects, self.stream.cursor);
        self.stream = gateway.stream(&self.token, &query).await;
        let has_resumed = self.stream.resumed();
        if !has_resumed {
            *self = Self::open(gateway, &self.token, self.side_effects, self.page_size).await;
        }
        has_resumed
    }

    /// Applies the events up to `head`, and returns them.
    pub async fn follow(&mut self, gateway: &Gateway, head: i64) -> Vec<Event> {
        let events = self.stream.up_to(head).await;
        for (index, event) in events.iter().enumerate() {
            let path = event.data["path"].as_str().unwrap_or_default();
            match event.name.as_str() {
                "resource.created" | "resource.updated" => {
                    self.records.insert(path.into(), event.data["record"]["name"].as_u64().unwrap());
                }
                "resource.deleted" | "resource.hidden" => drop(self.records.remove(path)),
                "access.changed" => {
                    for name in event.data["resources"].as_array().unwrap() {
                        if events[index + 1..].iter().any(|later| refetches(later, name)) {
                            continue;
                        }
                        let depth = RESOURCES.iter().position(|resource| name == resource).unwrap();
                        refetch(gateway, &self.token, self.page_size, depth, &mut self.records).await;
                    }
                }
                "stream.reset" => *self = Self::open(gateway, &self.token, self.side_effects, self.page_size).await,
                other => panic!("unexpected {other}"),
            }
        }
        events
    }
}
