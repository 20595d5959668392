//! What the handlers share.

use std::sync::Arc;

use super::quotas::Quotas;
use crate::access::Resolver;
use crate::auth::Authenticator;
use crate::db::Database;
use crate::feed::Hub;
use crate::model::config::Config;

pub struct App {
    pub(super) config: Config,
    pub(super) database: Database,
    pub(super) hub: Arc<Hub>,
    pub(super) resolver: Resolver,
    pub(super) authenticator: Authenticator,
    pub(super) quotas: Quotas,
}

impl App {
    pub fn new(config: Config, database: Database, hub: Arc<Hub>) -> anyhow::Result<Arc<Self>> {
        let authenticator = Authenticator::new(&config.auth, database.clone())?;
        let quotas = Quotas::new(&config);
        Ok(Arc::new(Self { config, database, hub, resolver: Resolver::default(), authenticator, quotas }))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }
}
