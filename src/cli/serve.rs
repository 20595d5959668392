//! `rowcast serve`.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::config_file::ConfigFile;
use crate::gateway;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    file: ConfigFile,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        gateway::run(self.file.load()?, Vec::new(), stop_signal()?, |_| {}).await
    }
}

/// Cancelled by SIGTERM or Ctrl-C.
pub fn stop_signal() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => drop(guard),
            _ = interrupt.recv() => drop(guard),
        }
    });
    Ok(stop)
}
