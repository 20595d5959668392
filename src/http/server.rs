//! Accepting connections, with the deadlines and the way to disconnect that `axum::serve` lacks.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use futures_util::stream::{FuturesUnordered, StreamExt};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::model::config::Limits;

/// A peer that acknowledges nothing, or takes nothing, for this long is gone.
const PEER_TIMEOUT: Duration = Duration::from_secs(60);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

/// In each request's extensions: drops its connection.
#[derive(Clone)]
pub struct Disconnect(pub Arc<Notify>);

/// The queue is long enough for a reconnect storm.
pub fn listen(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(16_384)
    };
    bind().with_context(|| format!("cannot listen on {address}; stop what is using it, or change {setting}"))
}

struct Server {
    http: Builder<TokioExecutor>,
    routes: TowerToHyperService<Router>,
    first_request_timeout: Duration,
    stop: CancellationToken,
}

/// Returns once `stop` is cancelled and the requests under way have been answered.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    tls: Option<TlsAcceptor>,
    limits: &Limits,
    stop: CancellationToken,
) {
    let server = Arc::new(Server {
        http: http_builder(limits),
        routes: TowerToHyperService::new(router),
        first_request_timeout: limits.request_timeout,
        stop: stop.clone(),
    });
    let connections = TaskTracker::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((socket, _)) = accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection")) else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(PEER_TIMEOUT));
        let server = server.clone();
        match tls.clone() {
            None => connections.spawn(server.serve_connection(socket)),
            Some(tls) => connections.spawn(async move {
                let deadline = server.first_request_timeout;
                if let Ok(Ok(secured)) = Box::pin(tokio::time::timeout(deadline, tls.accept(socket))).await {
                    server.serve_connection(Box::new(secured)).await;
                }
            }),
        };
    }
    drop(listener);
    connections.close();
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, connections.wait()).await;
}

fn http_builder(limits: &Limits) -> Builder<TokioExecutor> {
    let mut http = Builder::new(TokioExecutor::new());
    // Room above the limit lets most oversized heads be refused in the usual JSON.
    let head_bytes = (limits.header_bytes * 4).max(64 << 10);
    http.http1().timer(TokioTimer::new()).header_read_timeout(limits.request_timeout).max_buf_size(head_bytes);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PEER_TIMEOUT)
        .max_header_list_size(head_bytes as u32)
        .max_concurrent_streams(1000)
        .max_send_buf_size(64 << 10);
    http
}

impl Server {
    async fn serve_connection(self: Arc<Self>, socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let disconnect = Arc::new(Notify::new());
        let has_request = AtomicBool::new(false);
        let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
            has_request.store(true, Ordering::Relaxed);
            request.extensions_mut().insert(Disconnect(disconnect.clone()));
            Box::pin(self.routes.call(request))
        });
        let mut connection = std::pin::pin!(self.http.serve_connection(TokioIo::new(socket), service));
        // The server's own header deadline begins only once it knows the protocol.
        let first_request_deadline = async {
            Box::pin(tokio::time::sleep(self.first_request_timeout)).await;
            if has_request.load(Ordering::Relaxed) {
                std::future::pending().await
            }
        };
        // As a set of one, this is polled only when it is woken, and not for every frame.
        let mut is_graceful = FuturesUnordered::from_iter([async {
            tokio::select! {
                () = disconnect.notified() => false,
                () = first_request_deadline => false,
                () = self.stop.cancelled() => true,
            }
        }]);
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            is_graceful = is_graceful.next() => match is_graceful {
                Some(true) => connection.as_mut().graceful_shutdown(),
                _ => return,
            },
        }
        let _ = connection.await;
    }
}
