//! A running gateway: the parts put together.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::db::Database;
use crate::feed::Hub;
use crate::http::console::Member;
use crate::http::tls::Certificate;
use crate::http::{App, admin, server};
use crate::install::{self, Goal};
use crate::model::config::Config;
use crate::sequencer::Capture;
use crate::status::Status;

pub struct Addresses {
    pub url: String,
    pub admin: SocketAddr,
}

/// Serves until `stop` is cancelled. `on_ready` is called once requests are being answered.
pub async fn run(
    config: Config,
    demo: Vec<Member>,
    stop: CancellationToken,
    on_ready: impl FnOnce(&Addresses),
) -> Result<()> {
    let database = Database::new(&config.database)?;
    let status = Arc::new(Status::default());
    let hub = Arc::new(Hub::new(database.clone()));
    let certificate = Certificate::load(&config.server)?;
    let tls = certificate.as_ref().map(Certificate::acceptor).transpose()?;
    let app = App::new(config, database.clone(), hub.clone())?;
    let config = app.config();
    let router = app.router(demo)?;
    install::required_definition(&database.direct.connect().await?.client).await?.check_serves(&config.spec())?;
    database.direct.check_listen().await?;
    raise_file_limit();
    let public = server::listen(config.server.listen, "server.listen")?;
    let private = server::listen(config.server.admin_listen, "server.admin_listen")?;
    let addresses = Addresses {
        url: format!("{}://{}", if tls.is_some() { "https" } else { "http" }, public.local_addr()?),
        admin: private.local_addr()?,
    };

    let capture = Capture {
        database: database.clone(),
        sink: hub.clone(),
        status: status.clone(),
        retention: config.replay.retention,
        bulk_rows: config.capture.bulk_rows,
        tuning: config.tuning.clone(),
    };
    let mut capture = AbortOnDropHandle::new(tokio::spawn(capture.run()));
    let serve_public = async {
        stop.run_until_cancelled(status.wait_until_ready()).await;
        tracing::info!(url = addresses.url, admin = %addresses.admin, "listening");
        on_ready(&addresses);
        server::serve(public, router, tls, &config.limits, stop.clone()).await;
    };
    let background = async {
        let reload = async {
            match &certificate {
                Some(certificate) => certificate.keep_fresh().await,
                None => std::future::pending().await,
            }
        };
        let outcome = tokio::select! {
            () = stop.cancelled() => Ok(()),
            ended = &mut capture => Err(ended.unwrap_or_else(anyhow::Error::from)).context("capture stopped"),
            never = hub.sweep() => match never {},
            never = reload => match never {},
            never = repair(&database, &hub, &status), if config.capture.repair => match never {},
        };
        // Capture goes first, so that another gateway can take over while this one closes its streams.
        drop(capture);
        stop.cancel();
        hub.shut_down();
        outcome
    };
    let (outcome, (), ()) = tokio::join!(
        background,
        serve_public,
        server::serve(private, admin::router(database.clone(), status.clone()), None, &config.limits, stop.clone())
    );
    tracing::info!("stopped");
    outcome
}

/// The leader reinstalls missing triggers. It waits to see the fault twice, so as not to interrupt a restore.
async fn repair(database: &Database, hub: &Hub, status: &Status) -> Infallible {
    let mut was_broken = false;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let is_unwatched = hub.generation().is_some_and(|generation| generation.rules.catalog.directory.is_unwatched);
        let is_broken = is_unwatched || status.unwatched_resources() > 0;
        let has_lasted = was_broken && is_broken;
        was_broken = is_broken;
        if has_lasted && status.is_leader() {
            was_broken = false;
            let migrate = async { install::migrate(&database.direct.connect().await?.client, Goal::Repair).await };
            match migrate.await {
                Ok(plan) => tracing::info!(changes = plan.changes.join("; "), "repaired"),
                Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot repair yet"),
            }
        }
    }
}

/// Each stream is a socket, and the usual soft limit is 1,024.
fn raise_file_limit() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}
