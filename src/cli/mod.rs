//! The command line: one file a command.

mod config_file;
mod demo;
mod doctor;
mod explain;
mod grant;
mod init;
mod key;
mod migrate;
mod output;
mod secret;
mod serve;
mod tail;
mod token;
mod uninstall;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use tracing_subscriber::EnvFilter;

/// Streams PostgreSQL row changes to exactly those who may read them.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Start a private PostgreSQL with two sample households, and serve it
    Demo(demo::Demo),
    /// Read a database, and write a commented rowcast.toml for it
    Init(init::Init),
    /// Install or upgrade the schema and the triggers, and store the file's rules
    Migrate(migrate::Migrate),
    /// Run a gateway
    Serve(serve::Serve),
    /// Say whether a user or token may read a record, and why
    Explain(explain::Explain),
    /// Create, list and revoke personal access tokens
    Token(token::Token),
    /// Create, list, revoke and resume grants
    Grant(grant::Grant),
    /// Create, list and revoke service keys for the management API
    Key(key::Key),
    /// Follow the record feed with a token
    Tail(tail::Tail),
    /// Check the installation, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Remove Rowcast's triggers and schema from the database
    Uninstall(uninstall::Uninstall),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    init_logging(&command);
    let outcome =
        tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(command.run()));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Text for a terminal, and JSON for anything else.
fn init_logging(command: &Command) {
    let level = if matches!(command, Command::Serve(_)) { "rowcast=info" } else { "rowcast=warn" };
    let logs = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_env_filter(EnvFilter::try_from_env("ROWCAST_LOG").unwrap_or_else(|_| level.into()));
    if std::io::stderr().is_terminal() {
        logs.init()
    } else {
        logs.json().flatten_event(true).with_span_list(false).init()
    }
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Demo(command) => command.run().await,
            Self::Init(command) => command.run().await,
            Self::Migrate(command) => command.run().await,
            Self::Serve(command) => command.run().await,
            Self::Explain(command) => command.run().await,
            Self::Token(command) => command.run().await,
            Self::Grant(command) => command.run().await,
            Self::Key(command) => command.run().await,
            Self::Tail(command) => command.run().await,
            Self::Doctor(command) => command.run().await,
            Self::Uninstall(command) => command.run().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "rowcast", &mut script);
                output::line(String::from_utf8(script)?);
                Ok(())
            }
        }
    }
}
