//! A TCP relay on loopback, for breaking connections and counting round trips.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct Relay {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// 0 refuses connections.
    upstream: AtomicU16,
    round_trips: AtomicUsize,
    lag: Mutex<Duration>,
    fate: Mutex<Fate>,
}

/// Shared by the connections made since the last fault.
#[derive(Clone, Default)]
struct Fate {
    cut: CancellationToken,
    silenced: CancellationToken,
}

impl Relay {
    pub async fn to(upstream: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        relay.point_at(upstream);
        let state = relay.state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, state.clone()));
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The same URL, through this relay.
    pub fn reroute(&self, url: &str) -> String {
        let mut url = url::Url::parse(url).unwrap();
        url.set_port(Some(self.port)).unwrap();
        url.into()
    }

    pub fn point_at(&self, upstream: u16) {
        self.state.upstream.store(upstream, SeqCst);
    }

    pub fn cut(&self) {
        std::mem::take(&mut *self.state.fate.lock()).cut.cancel();
    }

    /// Today's connections stay open, and carry nothing more.
    pub fn silence(&self) {
        std::mem::take(&mut *self.state.fate.lock()).silenced.cancel();
    }

    /// Holds each reply back, so that all that was sent without waiting counts as one round trip.
    pub fn lag(&self, lag: Duration) {
        *self.state.lag.lock() = lag;
    }

    pub fn round_trips(&self) -> usize {
        self.state.round_trips.load(SeqCst)
    }
}

async fn carry(mut client: TcpStream, state: Arc<State>) -> std::io::Result<()> {
    let fate = state.fate.lock().clone();
    let mut server = TcpStream::connect(("127.0.0.1", state.upstream.load(SeqCst))).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let copy = async {
        let (mut up, mut down, mut asked_at) = (vec![0; 32 << 10], vec![0; 32 << 10], None);
        loop {
            let lag = *state.lag.lock();
            let reply = async {
                if let Some(asked_at) = asked_at.filter(|_| !lag.is_zero()) {
                    tokio::time::sleep_until(asked_at + lag).await;
                }
                server.read(&mut down).await
            };
            tokio::select! {
                read = client.read(&mut up) => {
                    let count @ 1.. = read? else { return Ok(()) };
                    state.round_trips.fetch_add(asked_at.is_none().into(), SeqCst);
                    asked_at = asked_at.or(Some(tokio::time::Instant::now()));
                    server.write_all(&up[..count]).await?;
                }
                read = reply => {
                    let count @ 1.. = read? else { return Ok(()) };
                    asked_at = None;
                    client.write_all(&down[..count]).await?;
                }
            }
        }
    };
    tokio::select! {
        outcome = copy => return outcome,
        () = fate.cut.cancelled() => return Ok(()),
        () = fate.silenced.cancelled() => {}
    }
    std::future::pending().await
}
