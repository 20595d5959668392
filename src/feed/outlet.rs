//! The frames that await one socket, and the response body that takes them all in one write.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::metrics::METRICS;

pub struct Frame {
    pub bytes: Bytes,
    /// When the change was captured, for a record event. 0 if it is being replayed.
    pub captured_at: Option<i64>,
}

impl From<Bytes> for Frame {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, captured_at: None }
    }
}

#[derive(Default)]
pub struct Outlet {
    state: Mutex<State>,
    /// The socket took what was pending, and someone was waiting for that.
    drained: Notify,
    /// The connection dropped the body.
    pub gone: Notify,
}

#[derive(Default)]
struct State {
    frames: Vec<Frame>,
    bytes: usize,
    socket: Option<Waker>,
    is_awaited: bool,
    is_finished: bool,
}

impl Outlet {
    /// Takes the frames, and returns how many bytes are now pending.
    pub fn send(&self, frames: &mut Vec<Frame>, is_last: bool) -> usize {
        let mut state = self.state.lock();
        state.bytes += frames.iter().map(|frame| frame.bytes.len()).sum::<usize>();
        if state.frames.is_empty() {
            state.frames = std::mem::take(frames);
        } else {
            state.frames.append(frames);
        }
        state.is_finished |= is_last;
        let (pending, socket) = (state.bytes, state.socket.take());
        drop(state);
        socket.into_iter().for_each(Waker::wake);
        pending
    }

    pub async fn drain(&self) {
        loop {
            {
                let mut state = self.state.lock();
                state.is_awaited = state.bytes > 0;
                if !state.is_awaited {
                    return;
                }
            }
            self.drained.notified().await;
        }
    }
}

pub struct EventBody(pub(super) Arc<Outlet>);

impl http_body::Body for EventBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, Infallible>>> {
        let mut state = self.0.state.lock();
        if state.frames.is_empty() {
            state.socket = Some(context.waker().clone());
            return if state.is_finished { Poll::Ready(None) } else { Poll::Pending };
        }
        let (frames, bytes) = (std::mem::take(&mut state.frames), std::mem::take(&mut state.bytes));
        if std::mem::take(&mut state.is_awaited) {
            self.0.drained.notify_one();
        }
        drop(state);
        measure(&frames);
        let chunk = match frames.as_slice() {
            [only] => only.bytes.clone(),
            _ => {
                let mut chunk = Vec::with_capacity(bytes);
                frames.iter().for_each(|frame| chunk.extend_from_slice(&frame.bytes));
                chunk.into()
            }
        };
        Poll::Ready(Some(Ok(http_body::Frame::data(chunk))))
    }
}

fn measure(frames: &[Frame]) {
    let captures = frames.iter().filter_map(|frame| frame.captured_at);
    METRICS.deliveries.inc_by(captures.clone().count() as u64);
    let now = jiff::Timestamp::now().as_microsecond();
    let latencies = captures.filter(|at| *at > 0).map(|at| (now - at).max(0) as f64 / 1e6);
    if frames.len() < 8 {
        latencies.for_each(|latency| METRICS.fanout_latency.observe(latency));
    } else {
        // Adds to the shared counters once, when dropped.
        let local = METRICS.fanout_latency.local();
        latencies.for_each(|latency| local.observe(latency));
    }
}

impl Drop for EventBody {
    fn drop(&mut self) {
        self.0.gone.notify_one();
    }
}
