//! `rowcast init`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result, ensure};

use super::config_file::ConfigFile;
use super::output;
use super::secret::random_secret;
use crate::db::Target;
use crate::install;

#[derive(clap::Args)]
pub struct Init {
    #[command(flatten)]
    file: ConfigFile,
    /// The database, such as postgres://app@127.0.0.1/app
    #[arg(long, alias = "url", env = "ROWCAST_DATABASE_URL", hide_env_values = true)]
    database_url: String,
    /// Show the file, and write nothing
    #[arg(long)]
    print: bool,
}

impl Init {
    pub async fn run(self) -> Result<()> {
        let path = &self.file.config;
        ensure!(
            self.print || !path.exists(),
            "{} exists; name another file with --config, or use --print",
            path.display()
        );
        let connection = Target::parse(&self.database_url)?.connect().await?;
        let draft = output::with_progress("reading the tables", install::draft(&connection.client)).await?;
        let text = file_text(&self.database_url, &draft.rules);
        if self.print {
            output::line(text.trim_end());
            return Ok(());
        }
        let file = std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        for (table, reason) in &draft.skipped {
            output::line(output::printable(&format!("skipped {table}: {reason}")));
        }
        output::line(format!(
            "wrote {} with {} resource(s) and no grants; check its guesses, then run `rowcast migrate`",
            path.display(),
            draft.resources
        ));
        Ok(())
    }
}

fn file_text(database_url: &str, rules: &str) -> String {
    let url = match std::env::var("ROWCAST_DATABASE_URL") {
        Ok(url) if url == database_url => "# url is taken from ROWCAST_DATABASE_URL.".into(),
        _ => format!("url = {}", toml::Value::from(database_url)),
    };
    format!(
        "# Written by `rowcast init`. Check each line that is marked as a guess.\n\n\
         [database]\n{url}\n\n\
         [auth]\n# A random secret. Put in the one that signs your application's JWTs, or set ROWCAST_JWT_SECRET.\n\
         jwt_secret = \"{}\"\n{}",
        random_secret(),
        rules
    )
}
