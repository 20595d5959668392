//! The frames that wait for one socket, and the response body that takes them all in one write.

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
pub struct SendQueue {
    state: Mutex<State>,
    /// The socket took what was pending, and someone was waiting for that.
    emptied: Notify,
    /// The connection dropped the body.
    pub disconnected: Notify,
}

#[derive(Default)]
struct State {
    frames: Vec<Frame>,
    bytes: usize,
    /// Wakes the task that writes to the socket.
    waker: Option<Waker>,
    has_waiter: bool,
    is_finished: bool,
}

impl SendQueue {
    /// Takes the frames, and returns how many bytes were already waiting.
    pub fn send(&self, frames: &mut Vec<Frame>, is_last: bool) -> usize {
        let mut state = self.state.lock();
        let waiting = state.bytes;
        state.bytes += frames.iter().map(|frame| frame.bytes.len()).sum::<usize>();
        if state.frames.is_empty() {
            state.frames = std::mem::take(frames);
        } else {
            state.frames.append(frames);
        }
        state.is_finished |= is_last;
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
        waiting
    }

    pub async fn wait_until_empty(&self) {
        loop {
            {
                let mut state = self.state.lock();
                state.has_waiter = state.bytes > 0;
                if !state.has_waiter {
                    return;
                }
            }
            self.emptied.notified().await;
        }
    }
}

pub struct EventBody(pub(super) Arc<SendQueue>);

impl http_body::Body for EventBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, Infallible>>> {
        let mut state = self.0.state.lock();
        if state.frames.is_empty() {
            state.waker = Some(context.waker().clone());
            return if state.is_finished { Poll::Ready(None) } else { Poll::Pending };
        }
        let frames = std::mem::take(&mut state.frames);
        let bytes = std::mem::take(&mut state.bytes);
        if std::mem::take(&mut state.has_waiter) {
            self.0.emptied.notify_one();
        }
        drop(state);
        record_metrics(&frames);
        let chunk = match frames.as_slice() {
            [only] => only.bytes.clone(),
            _ => {
                let mut chunk = Vec::with_capacity(bytes);
                for frame in &frames {
                    chunk.extend_from_slice(&frame.bytes);
                }
                chunk.into()
            }
        };
        Poll::Ready(Some(Ok(http_body::Frame::data(chunk))))
    }
}

fn record_metrics(frames: &[Frame]) {
    let captures = frames.iter().filter_map(|frame| frame.captured_at);
    METRICS.deliveries.inc_by(captures.clone().count() as u64);
    let now = jiff::Timestamp::now().as_microsecond();
    let latencies = captures.filter(|at| *at > 0).map(|at| (now - at).max(0) as f64 / 1e6);
    if frames.len() < 8 {
        for latency in latencies {
            METRICS.fanout_latency.observe(latency);
        }
    } else {
        // Adds to the shared counters once, when dropped.
        let local = METRICS.fanout_latency.local();
        for latency in latencies {
            local.observe(latency);
        }
    }
}

impl Drop for EventBody {
    fn drop(&mut self) {
        self.0.disconnected.notify_one();
    }
}
