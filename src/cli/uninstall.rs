//! `rowcast uninstall`.

use anyhow::{Result, ensure};

use super::config_file::ConfigFile;
use super::output;
use crate::db::Database;
use crate::install;

#[derive(clap::Args)]
pub struct Uninstall {
    #[command(flatten)]
    file: ConfigFile,
    /// Go ahead
    #[arg(long)]
    yes: bool,
}

impl Uninstall {
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.yes,
            "this drops Rowcast's triggers and its schema, with every user, grant and token in it; add --yes to go ahead"
        );
        let connection = Database::new(&self.file.load()?.database)?.direct.connect().await?;
        let was_installed = output::with_progress("uninstalling", install::uninstall(&connection.client)).await?;
        if was_installed {
            output::line("removed the triggers and the rowcast schema");
        } else {
            output::line("Rowcast is not installed in this database: nothing changed");
        }
        Ok(())
    }
}
