//! A server on loopback that plays an issuer or an application.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

pub struct Peer {
    pub url: String,
    answer: Arc<Mutex<(StatusCode, String)>>,
    requests: Arc<Mutex<Vec<HeaderMap>>>,
}

impl Peer {
    /// It answers 500 until told otherwise. Every answer also points back at itself, for redirects.
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = Self {
            url: format!("http://{}/", listener.local_addr().unwrap()),
            answer: Arc::new(Mutex::new((StatusCode::INTERNAL_SERVER_ERROR, String::new()))),
            requests: Arc::default(),
        };
        let (answer, requests) = (peer.answer.clone(), peer.requests.clone());
        let respond = async move |headers: HeaderMap| {
            requests.lock().push(headers);
            let (status, body) = answer.lock().clone();
            (status, [("location", "/")], axum::response::Html(body))
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(respond)).into_future());
        peer
    }

    pub fn answer(&self, status: u16, body: &str) {
        *self.answer.lock() = (StatusCode::from_u16(status).unwrap(), body.into());
    }

    pub fn requests(&self) -> Vec<HeaderMap> {
        self.requests.lock().clone()
    }
}
