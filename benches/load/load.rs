//! Open-loop load: writes are due on a schedule, whether or not the server keeps up.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::Statement;

use crate::audience::{Audience, Schedule, stamp};
use crate::support::Session;

pub const WRITERS: usize = 32;
const SLOWEST_P99_MS: f64 = 100.0;

pub enum Writer {
    /// The statement takes the write's number and its stamp.
    Sql(Session, Statement),
    /// Given the write's number, the function returns a path and a JSON body.
    Http(TcpStream, Box<dyn Fn(u64) -> (String, String)>),
}

impl Writer {
    async fn write(&mut self, number: u64) {
        match self {
            Self::Sql(session, statement) => {
                assert_eq!(session.0.client.execute(statement, &[&(number as i64), &stamp(number)]).await.unwrap(), 1)
            }
            Self::Http(socket, request) => {
                let (path, body) = request(number);
                let head = format!(
                    "POST {path} HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\nContent-Length: {}",
                    body.len()
                );
                socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
                let mut reply = [0; 4096];
                assert!(socket.read(&mut reply).await.unwrap() > 0 && reply.starts_with(b"HTTP/1.1 2"));
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub rate: f64,
    pub writes: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// Every write that was made reached exactly its streams.
    pub is_exact: bool,
}

pub struct Load {
    writers: Vec<Writer>,
    pub next: u64,
}

impl Load {
    pub fn new(writers: Vec<Writer>) -> Self {
        Self { writers, next: 0 }
    }

    pub async fn run(&mut self, audience: &Audience, rate: f64, seconds: f64) -> Outcome {
        let schedule = Schedule { start: Instant::now() + Duration::from_millis(10), first: self.next, rate };
        let (next, end) = (&Cell::new(self.next), self.next + (rate * seconds).ceil() as u64);
        audience.expect(schedule);
        let is_sparse = self.writers.len() == 1;
        let writing = self.writers.iter_mut().map(|writer| async move {
            // A second behind, the rate has failed, and more would only take longer to drain.
            while next.get() < end && schedule.due(next.get()).elapsed() < Duration::from_secs(1) {
                let number = next.replace(next.get() + 1);
                let due = schedule.due(number);
                if is_sparse {
                    // Tokio's timers are a millisecond coarse.
                    tokio::time::sleep_until((due - Duration::from_millis(3)).into()).await;
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                } else if due > Instant::now() {
                    tokio::time::sleep_until(due.into()).await;
                }
                writer.write(number).await;
            }
        });
        futures_util::future::join_all(writing).await;
        self.next = next.get();
        let is_exact = audience.has_heard(schedule.first..self.next).await;
        let quantile = |quantile: f64| audience.tally.lock().latencies.value_at_quantile(quantile) as f64 / 1000.0;
        Outcome { rate, writes: self.next - schedule.first, p50_ms: quantile(0.5), p99_ms: quantile(0.99), is_exact }
    }

    /// Raises the rate until it fails twice, then bisects. Returns every step, and the best rate that held.
    pub async fn climb(&mut self, mut rate: f64, gather: impl AsyncFn() -> Audience) -> (Vec<Outcome>, f64) {
        let (mut steps, mut held, mut failed, mut audience) = (Vec::new(), 0.0, f64::INFINITY, gather().await);
        self.run(&audience, rate, 1.0).await;
        while failed / held > 1.08 && rate > 0.3 {
            let mut outcome = Outcome::default();
            let holds = |outcome: Outcome| outcome.is_exact && outcome.p99_ms < SLOWEST_P99_MS;
            for _ in 0..2 {
                outcome = self.run(&audience, rate, 3.0).await;
                eprintln!(
                    "  {rate:.0}/s: p50 {:.1} ms, p99 {:.1} ms, exact: {}",
                    outcome.p50_ms, outcome.p99_ms, outcome.is_exact
                );
                if !outcome.is_exact {
                    drop(audience);
                    audience = gather().await;
                }
                if holds(outcome) || outcome.p99_ms > 5.0 * SLOWEST_P99_MS {
                    break;
                }
            }
            steps.push(outcome);
            (held, failed) = if holds(outcome) { (rate, failed) } else { (held, rate) };
            rate = (held * 1.7).min((held * failed).sqrt()).max(if held == 0.0 { rate / 2.0 } else { 0.0 });
        }
        steps.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        (steps, held)
    }
}
