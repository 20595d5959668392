//! The `--config` option, and the database that the file names.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::access::Rules;
use crate::db::{Connection, Database};
use crate::manage::Manager;
use crate::model::config::Config;
use crate::{install, schema};

#[derive(Args)]
pub struct ConfigFile {
    /// The configuration file
    #[arg(long, value_name = "FILE", default_value = "rowcast.toml", global = true)]
    pub config: PathBuf,
}

/// A database that `migrate` has set up. No gateway need be running.
pub struct Installed {
    pub config: Config,
    pub database: Database,
    pub connection: Connection,
    pub rules: Rules,
}

impl ConfigFile {
    pub fn load(&self) -> Result<Config> {
        Config::load(&self.config)
    }

    pub async fn open(&self) -> Result<Installed> {
        let config = self.load()?;
        let database = Database::new(&config.database)?;
        let connection = database.direct.connect().await?;
        let definition = install::required_definition(&connection.client).await?;
        let catalog = schema::fit(&connection.client, definition.catalog).await?.catalog;
        Ok(Installed { config, database, connection, rules: Rules::new(0, catalog) })
    }
}

impl Installed {
    pub fn manager(&self, tenant: &str) -> Manager<'_> {
        Manager { client: &self.connection.client, tenant: tenant.into() }
    }
}
