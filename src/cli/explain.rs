//! `rowcast explain`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::config_file::{ConfigFile, Installed};
use super::output;
use crate::access::{Credential, Identity, Resolver};
use crate::auth::{self, Authenticator, Bearer, Presented};
use crate::model::grant::Capability;
use crate::model::{TenantId, UserId};
use crate::records::{self, Explanation, RecordError};

#[derive(clap::Args)]
pub struct Explain {
    #[command(flatten)]
    file: ConfigFile,
    /// A record's path, such as groceries/42
    path: String,
    /// The user's tenant
    #[arg(long, requires = "user")]
    tenant: Option<TenantId>,
    /// The user to ask about
    #[arg(long, requires = "tenant", required_unless_present = "token")]
    user: Option<UserId>,
    /// Or a JWT, a personal access token, or such a token's id
    #[arg(long, conflicts_with = "user")]
    token: Option<String>,
    /// Ask about writing
    #[arg(long)]
    write: bool,
}

fn deny(reason: impl std::fmt::Display) -> Result<()> {
    output::line(format!("denied: {reason}"));
    Ok(())
}

impl Explain {
    pub async fn run(self) -> Result<()> {
        let Installed { config, database, rules, .. } = self.file.open().await?;
        if tokio::time::timeout(Duration::from_secs(2), Resolver::await_directory(&database)).await.is_err() {
            eprintln!("The directory has changes that no gateway has applied yet, and this answer is without them.");
        }
        let wanted = if self.write { Capability::Write } else { Capability::Read };
        let (identity, credential) = match (self.tenant.zip(self.user), self.token.as_deref().unwrap_or_default()) {
            (Some((tenant, user)), _) => (Identity { tenant, user, token: None }, Credential::Stored),
            (None, jwt) if jwt.contains('.') => {
                let presented = Presented { token: Some(jwt.into()), header: None };
                match Authenticator::new(&config.auth, database.clone())?.authenticate(&presented).await {
                    Ok(Bearer::Caller(caller)) if caller.has_scope(wanted) => (caller.identity, caller.credential),
                    Ok(_) => {
                        return deny(format!("the token's scope does not let it {}", wanted.as_str()));
                    }
                    Err(auth::AuthError::Database(error)) => bail!(error),
                    Err(refusal) => return deny(refusal),
                }
            }
            (None, token) => (
                auth::token_identity(&database, token)
                    .await?
                    .context("there is no such token; it may have been revoked")?,
                Credential::Stored,
            ),
        };
        let explanation = records::explain(&database, &rules, &identity, credential, &self.path, wanted)
            .await
            .map_err(|error| match error {
                RecordError::Database(error) => anyhow!(error),
                _ => anyhow!("the table is being altered; try again"),
            })?;
        print(&explanation);
        Ok(())
    }
}

fn print(explanation: &Explanation) {
    let verdict = if explanation.allowed { "allowed" } else { "denied" };
    output::line(format!("{verdict}: {}", output::printable(&explanation.reason)));
    for note in &explanation.notes {
        output::line(format!("  {}", output::printable(note)));
    }
}
