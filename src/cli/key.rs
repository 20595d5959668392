//! `rowcast key`.

use anyhow::Result;

use super::config_file::ConfigFile;
use super::output;

#[derive(clap::Args)]
pub struct Key {
    #[command(flatten)]
    file: ConfigFile,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a key that manages every tenant, and print its secret once
    Create {
        /// What it is for
        #[arg(long)]
        name: String,
    },
    /// List the keys
    List,
    /// Revoke a key
    Revoke { id: String },
}

impl Key {
    pub async fn run(self) -> Result<()> {
        let installed = self.file.open().await?;
        let manager = installed.manager("");
        match self.action {
            Action::Create { name } => {
                let made = manager.create_service_key(&name).await?;
                eprintln!("Created key {}. Its secret is shown only this once.", made.id);
                output::line(made.secret);
            }
            Action::List => output::rows(&manager.service_keys().await?)?,
            Action::Revoke { id } => manager.revoke_service_key(&id).await?,
        }
        Ok(())
    }
}
