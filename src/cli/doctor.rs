//! `rowcast doctor`.

use anyhow::{Result, ensure};

use super::config_file::ConfigFile;
use super::output;
use crate::doctor::{self, Finding, Level};

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    file: ConfigFile,
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let mut faults = 0;
        let mut print = |Finding { level, topic, message, remedy }: Finding| {
            let label = match level {
                Level::Fine => "ok",
                Level::Warning => "warning",
                Level::Fault => "FAULT",
            };
            if level == Level::Fault {
                faults += 1;
            }
            output::line(format!("{label:8}{topic:12}{}", output::printable(&message)));
            if let Some(remedy) = remedy {
                output::line(format!("{:20}fix: {}", "", output::printable(&remedy)));
            }
        };
        output::with_progress("checking", doctor::examine(&self.file.load()?, &mut print)).await;
        ensure!(faults == 0, "found {faults} fault(s)");
        Ok(())
    }
}
