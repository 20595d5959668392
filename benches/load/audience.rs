//! Many streams, which count, check and time every delivery.
//!
//! Write number `n` belongs to channel `n % channels`, and carries the stamp `~` and `n` in ten digits.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const STAMP_BYTES: usize = 11;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

pub fn stamp(number: u64) -> String {
    format!("~{number:010}")
}

pub enum Source {
    /// Cheap enough to leave the cores to the servers.
    Socket(TcpStream),
    Response(reqwest::Response),
}

impl Source {
    /// Returns once the response has begun.
    pub async fn request(port: u16, path: &str, token: &str) -> Self {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.set_zero_linger().unwrap();
        let head = format!(
            "GET {path} HTTP/1.1\r\nHost: bench\r\nAccept: text/event-stream\r\nAuthorization: Bearer {token}\r\n\r\n"
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&status), "HTTP/1.1 200");
        Self::Socket(socket)
    }

    async fn read(&mut self) -> Option<Bytes> {
        match self {
            Self::Response(response) => response.chunk().await.ok()?,
            Self::Socket(socket) => {
                let read = |context: &mut Context<'_>| {
                    SCRATCH.with_borrow_mut(|scratch| {
                        let mut buffer = ReadBuf::new(scratch);
                        let outcome = ready!(Pin::new(&mut *socket).poll_read(context, &mut buffer));
                        Poll::Ready(
                            (outcome.is_ok() && !buffer.filled().is_empty())
                                .then(|| Bytes::copy_from_slice(buffer.filled())),
                        )
                    })
                };
                std::future::poll_fn(read).await
            }
        }
    }
}

/// When each write is due.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub start: Instant,
    pub first: u64,
    pub rate: f64,
}

impl Schedule {
    pub fn due(self, number: u64) -> Instant {
        self.start + Duration::from_secs_f64(number.saturating_sub(self.first) as f64 / self.rate)
    }
}

pub struct Tally {
    pub schedule: Schedule,
    /// Microseconds from a write's due time to each receipt.
    pub latencies: Histogram<u64>,
    /// For each stream, its channel and the sum of a digest of each number that it got.
    seats: Vec<(u64, u64)>,
}

fn digest(number: u64) -> u64 {
    (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

pub struct Audience {
    pub tally: Arc<Mutex<Tally>>,
    channels: u64,
    listeners: JoinSet<()>,
}

impl Audience {
    /// Stream number `seat` hears channel `seat % channels`.
    pub async fn gather(streams: u64, channels: u64, connect: impl AsyncFn(u64) -> Source) -> Self {
        let schedule = Schedule { start: Instant::now(), first: 0, rate: 1.0 };
        let tally = Tally {
            schedule,
            latencies: Histogram::new(3).unwrap(),
            seats: (0..streams).map(|seat| (seat % channels, 0)).collect(),
        };
        let mut audience = Self { tally: Arc::new(Mutex::new(tally)), channels, listeners: JoinSet::new() };
        let connect = &connect;
        let mut sources = futures_util::stream::iter(0..streams)
            .map(|seat| async move { (seat, connect(seat).await) })
            .buffer_unordered(256);
        while let Some((seat, source)) = sources.next().await {
            audience.listeners.spawn(listen(source, seat as usize, audience.tally.clone()));
        }
        audience
    }

    pub fn expect(&self, schedule: Schedule) {
        let mut tally = self.tally.lock();
        tally.schedule = schedule;
        tally.latencies.reset();
        tally.seats.iter_mut().for_each(|(_, sum)| *sum = 0);
    }

    /// Waits for the writes. False unless each stream got exactly those of its channel.
    pub async fn has_heard(&self, writes: std::ops::Range<u64>) -> bool {
        let mut sums = vec![0u64; self.channels as usize];
        for number in writes {
            let sum = &mut sums[(number % self.channels) as usize];
            *sum = sum.wrapping_add(digest(number));
        }
        let (mut delivered, mut progressed) = (0, Instant::now());
        while progressed.elapsed() < Duration::from_secs(10) {
            {
                let tally = self.tally.lock();
                if tally.seats.iter().all(|(channel, sum)| sums[*channel as usize] == *sum) {
                    return true;
                } else if tally.latencies.len() > delivered {
                    (delivered, progressed) = (tally.latencies.len(), Instant::now());
                }
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        false
    }
}

async fn listen(mut source: Source, seat: usize, tally: Arc<Mutex<Tally>>) {
    let mut cut_stamp = Vec::new();
    while let Some(mut bytes) = source.read().await {
        if !cut_stamp.is_empty() {
            bytes = [&std::mem::take(&mut cut_stamp), &bytes[..]].concat().into();
        }
        let (now, mut tally) = (Instant::now(), tally.lock());
        for start in memchr::memchr_iter(b'~', &bytes) {
            let Some(digits) = bytes.get(start + 1..start + STAMP_BYTES) else {
                cut_stamp = bytes[start..].into();
                break;
            };
            let number = digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit & 15));
            let latency = now.saturating_duration_since(tally.schedule.due(number));
            tally.latencies.record(latency.as_micros() as u64).unwrap();
            tally.seats[seat].1 = tally.seats[seat].1.wrapping_add(digest(number));
        }
    }
}
