//! `rowcast migrate`.

use anyhow::Result;

use super::config_file::ConfigFile;
use super::output;
use crate::db::Database;
use crate::install::{self, Goal};

#[derive(clap::Args)]
pub struct Migrate {
    #[command(flatten)]
    file: ConfigFile,
    /// Show the SQL, and change nothing
    #[arg(long)]
    print: bool,
    /// Void every cursor; for after a restore of files or of a disk snapshot
    #[arg(long)]
    new_epoch: bool,
}

impl Migrate {
    pub async fn run(self) -> Result<()> {
        let config = self.file.load()?;
        let connection = Database::new(&config.database)?.direct.connect().await?;
        let spec = config.spec();
        let goal = Goal::File { spec: &spec, new_epoch: self.new_epoch };
        if self.print {
            let plan = install::preview(&connection.client, goal).await?;
            output::line(format!("begin;\nset local jit = off;\n{}\ncommit;", plan.statements.join("\n")));
            return Ok(());
        }
        let plan = output::with_progress("migrating", install::migrate(&connection.client, goal)).await?;
        if plan.changes.is_empty() {
            output::line("up to date: nothing changed");
        } else {
            output::line(plan.changes.join("\n"));
        }
        if !plan.missing_indexes.is_empty() {
            output::line(format!(
                "\nThese indexes would keep large tables fast:\n  {}",
                plan.missing_indexes.join("\n  ")
            ));
        }
        Ok(())
    }
}
