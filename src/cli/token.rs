//! `rowcast token`.

use std::time::Duration;

use anyhow::Result;

use super::config_file::ConfigFile;
use super::output;
use crate::manage::{PageRange, Permission};
use crate::model::UserId;
use crate::model::config::parse_duration;
use crate::model::grant::{Capability, Effect};

#[derive(clap::Args)]
pub struct Token {
    #[command(flatten)]
    file: ConfigFile,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a token, and print its secret once
    Create {
        #[arg(long)]
        tenant: String,
        /// Its owner, whose access it never exceeds
        #[arg(long)]
        user: UserId,
        /// What it is for
        #[arg(long)]
        name: String,
        /// Such as 12h or 90d; by default it does not expire
        #[arg(long, value_parser = parse_duration)]
        expires_in: Option<Duration>,
        /// Let it read this: *, a resource, or RESOURCE/ID
        #[arg(long, value_name = "TARGET")]
        read: Vec<String>,
        /// Let it read and write this
        #[arg(long, value_name = "TARGET")]
        write: Vec<String>,
    },
    /// List a tenant's tokens
    List {
        #[arg(long)]
        tenant: String,
        #[arg(long)]
        user: Option<UserId>,
    },
    /// Revoke a token, and end its streams
    Revoke { id: String },
}

impl Token {
    pub async fn run(self) -> Result<()> {
        let installed = self.file.open().await?;
        match self.action {
            Action::Create { tenant, user, name, expires_in, read, write } => {
                let permissions: Vec<Permission> =
                    allows(read, Capability::Read).chain(allows(write, Capability::Write)).collect();
                let expires_at = expires_in.map(|span| jiff::Timestamp::now().checked_add(span)).transpose()?;
                let made = installed
                    .manager(&tenant)
                    .create_token(&installed.rules, &user, &name, expires_at, &permissions)
                    .await?;
                eprintln!("Created tokens/{}. Its secret is shown only this once.", made.id);
                if permissions.is_empty() {
                    eprintln!("It reads nothing until `rowcast grant create` gives it a grant.");
                }
                output::line(made.secret);
            }
            Action::List { tenant, user } => {
                output::rows(&installed.manager(&tenant).tokens(user.as_ref(), PageRange::ALL).await?)?
            }
            Action::Revoke { id } => {
                installed.manager("").revoke_token(None, &id.trim_start_matches("tokens/").into()).await?
            }
        }
        Ok(())
    }
}

fn allows(targets: Vec<String>, capability: Capability) -> impl Iterator<Item = Permission> {
    targets.into_iter().map(move |target| Permission { target, effect: Effect::Allow, capability, filter: None })
}
