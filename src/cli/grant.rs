//! `rowcast grant`.

use anyhow::{Result, bail};

use super::config_file::ConfigFile;
use super::output;
use crate::manage::{PageRange, Permission};
use crate::model::grant::{Capability, Effect};
use crate::model::{GrantId, Subject};

#[derive(clap::Args)]
pub struct Grant {
    #[command(flatten)]
    file: ConfigFile,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a grant, and print its id
    Create {
        #[arg(long)]
        tenant: String,
        /// everyone, users/ID, groups/ID or tokens/ID
        #[arg(long)]
        subject: Subject,
        /// *, a resource, or RESOURCE/ID
        #[arg(long)]
        target: String,
        /// About writing, not reading
        #[arg(long)]
        write: bool,
        /// Deny, not allow
        #[arg(long)]
        deny: bool,
        /// Only records that match, such as "assignee == subject.id"
        #[arg(long)]
        filter: Option<String>,
    },
    /// List a tenant's grants; the file's are not among them
    List {
        #[arg(long)]
        tenant: String,
        #[arg(long)]
        subject: Option<Subject>,
    },
    /// Revoke a grant
    Revoke { id: GrantId },
    /// Let suspended allows open the records that now have their ids; all of them, unless narrowed
    Resume {
        ids: Vec<GrantId>,
        #[arg(long)]
        tenant: Option<String>,
        #[arg(long)]
        resource: Option<String>,
    },
}

impl Grant {
    pub async fn run(self) -> Result<()> {
        let installed = self.file.open().await?;
        match self.action {
            Action::Create { tenant, subject, target, write, deny, filter } => {
                let effect = if deny { Effect::Deny } else { Effect::Allow };
                let capability = if write { Capability::Write } else { Capability::Read };
                let permission = Permission { target, effect, capability, filter };
                let grant = installed.manager(&tenant).add_grant(&installed.rules, &subject, &permission).await?;
                output::line(grant.id);
            }
            Action::List { tenant, subject } => {
                output::rows(&installed.manager(&tenant).grants(subject.as_ref(), PageRange::ALL).await?)?
            }
            Action::Revoke { id } => installed.manager("").revoke_grant(&id).await?,
            Action::Resume { ids, tenant, resource } => {
                let manager = installed.manager(tenant.as_deref().unwrap_or_default());
                let resumed = manager.resume_grants(&ids, resource.as_deref()).await?;
                output::line(format!("resumed {} grant(s)", resumed.len()));
                if let Some(id) = ids.iter().find(|id| resumed.iter().all(|grant| grant.id != id.as_str())) {
                    bail!("there is no suspended grant {id}");
                }
            }
        }
        Ok(())
    }
}
