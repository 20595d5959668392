//! A client that resumes on any gateway, and remembers all that it was told.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rowcast::db::Target;
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};

use super::workload::TENANTS;
use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(2);

pub struct Heard {
    pub id: String,
    pub verb: String,
    pub writer: usize,
    pub step: u64,
}

/// From one refetch to the next.
pub struct Stretch {
    /// Each writer's last step that the refetch saw. Every later one is owed.
    pub refetched: Vec<u64>,
    pub heard: Vec<Heard>,
}

pub struct History {
    pub tenant: &'static str,
    pub user: &'static str,
    pub stretches: Vec<Stretch>,
    pub resumes: usize,
}

async fn refetch(database: &str) -> Vec<u64> {
    loop {
        if let Ok(session) = Target::parse(database).unwrap().connect().await.map(Session)
            && let Ok(rows) = session.attempt("select step from steps order by writer").await
        {
            return rows.iter().map(|row| row[0].parse().unwrap()).collect();
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// Ends at its tenant's head in `finish`, which also names the last epoch.
pub async fn listen(
    database: String,
    gateways: Arc<Mutex<[String; 2]>>,
    tenant: &'static str,
    user: &'static str,
    seed: u64,
    finish: Receiver<Option<(String, [i64; 2])>>,
) -> History {
    let (mut random, http) = (StdRng::seed_from_u64(seed), reqwest::Client::builder().no_proxy().build().unwrap());
    let (mut history, mut cursor) = (History { tenant, user, stretches: Vec::new(), resumes: 0 }, String::new());
    let mut progressed = Instant::now();
    loop {
        assert!(progressed.elapsed() < DEADLINE * 2, "{user} of {tenant} has been left in silence at {cursor}");
        sleep(Duration::from_millis(random.random_range(0..100))).await;
        let url = format!("{}/api/events?last_event_id={cursor}", gateways.lock()[random.random_range(0..2)]);
        let connect = async {
            let response = http.get(url).bearer_auth(jwt(tenant, user)).send().await.ok()?;
            assert!(matches!(response.status().as_u16(), 200 | 503), "{}", response.text().await.unwrap());
            Stream::begin(response.error_for_status().ok()?).await
        };
        let Ok(Some(mut stream)) = timeout(PATIENCE, connect).await else { continue };
        if stream.resumed() {
            history.resumes += 1;
        } else {
            history.stretches.push(Stretch { refetched: refetch(&database).await, heard: Vec::new() });
        }
        while let Ok(Some(event)) = timeout(PATIENCE, stream.frame()).await {
            progressed = if event.id.is_some() { Instant::now() } else { progressed };
            if let Some(verb) = event.name.strip_prefix("resource.") {
                let (writer, step) = event.data["origin"].as_str().unwrap().split_once('-').unwrap();
                let heard = Heard {
                    id: stream.cursor.clone(),
                    verb: verb.into(),
                    writer: writer.parse().unwrap(),
                    step: step.parse().unwrap(),
                };
                history.stretches.last_mut().unwrap().heard.push(heard);
            }
            let last_id = finish
                .borrow()
                .as_ref()
                .map(|(epoch, heads)| format!("{epoch}.{}", heads[usize::from(tenant == TENANTS[1])]));
            match random.random_range(0..10_000) {
                _ if last_id.as_ref() == Some(&stream.cursor) => return history,
                _ if progressed.elapsed() > DEADLINE * 2 => break,
                0..3 => break,
                3 => sleep(PATIENCE).await,
                _ => {}
            }
        }
        cursor = stream.cursor;
    }
}
