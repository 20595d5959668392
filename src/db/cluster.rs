//! A private PostgreSQL in a temporary folder, driven through the installed `initdb` and `pg_ctl`.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User};

pub struct Cluster {
    programs: PathBuf,
    folder: PathBuf,
    /// PostgreSQL refuses to run as root.
    runs_as: Option<User>,
    pub port: u16,
    password: String,
    /// Stops the server and removes the folder when its input closes, however this process ends.
    reaper: Child,
}

const REAPER: &str =
    r#"read -r _; for data in "$2"/*/; do "$1/pg_ctl" stop -s -m immediate -D "$data"; done; rm -rf "$2""#;

impl Cluster {
    /// Starts a cluster on a free loopback port, with extra lines for `postgresql.conf`.
    pub fn start(settings: &str) -> Result<Self> {
        let programs = find_programs()?;
        let runs_as = if Uid::effective().is_root() {
            Some(User::from_name("nobody")?.context("there is no user `nobody` to run PostgreSQL as")?)
        } else {
            None
        };
        let password = uuid::Uuid::new_v4().simple().to_string();
        let folder = private_folder(&password, runs_as.as_ref())?;
        let reaper = command(Path::new("/bin/sh"), &folder, runs_as.as_ref())
            .args(["-c", REAPER, "reaper"])
            .args([&programs, &folder])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let cluster = Self { programs, folder, runs_as, port, password, reaper };
        cluster.initialize(settings)?;
        cluster.run("pg_ctl", &["start", "-D", "data", "-l", "log"])?;
        Ok(cluster)
    }

    fn initialize(&self, settings: &str) -> Result<()> {
        self.run(
            "initdb",
            &[
                "-D",
                "data",
                "-U",
                "postgres",
                "-E",
                "UTF8",
                "--locale=C",
                "-A",
                "scram-sha-256",
                "--pwfile=password",
                "-N",
            ],
        )?;
        let port = self.port;
        let mut conf = std::fs::OpenOptions::new().append(true).open(self.folder.join("data/postgresql.conf"))?;
        writeln!(conf, "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n{settings}")?;
        Ok(())
    }

    /// Runs one of PostgreSQL's programs in the cluster's folder, as its superuser.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let output = command(&self.program(program), &self.folder, self.runs_as.as_ref())
            .args(arguments)
            .envs([
                ("PGHOST", "127.0.0.1"),
                ("PGPORT", &self.port.to_string()),
                ("PGUSER", "postgres"),
                ("PGPASSWORD", &self.password),
            ])
            .output()
            .with_context(|| format!("cannot run {}", self.program(program).display()))?;
        ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Makes a database owned by an ordinary role of the same name, and returns that role's URL.
    pub fn create_database(&self, name: &str) -> Result<String> {
        let role = format!("create role {name} login password '{}'", self.password);
        self.run(
            "psql",
            &["-X", "-v", "ON_ERROR_STOP=1", "-c", &role, "-c", &format!("create database {name} owner {name}")],
        )?;
        Ok(self.url(name, name))
    }

    /// Every role made by [`Self::create_database`] has the superuser's random password.
    pub fn url(&self, role: &str, database: &str) -> String {
        format!("postgres://{role}:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // `wait` closes the reaper's input first.
        let _ = self.reaper.wait();
    }
}

/// A new folder that holds the superuser's password, and that only `owner` can read.
fn private_folder(password: &str, owner: Option<&User>) -> Result<PathBuf> {
    let folder = tempfile::Builder::new().prefix("rowcast-").tempdir()?.keep();
    std::fs::write(folder.join("password"), password)?;
    std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    if let Some(user) = owner {
        for path in [folder.join("password"), folder.clone()] {
            nix::unistd::chown(&path, Some(user.uid), Some(user.gid))?;
        }
    }
    Ok(folder)
}

/// In a process group of its own, so that Ctrl-C reaches the gateway first.
fn command(program: &Path, folder: &Path, runs_as: Option<&User>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).process_group(0);
    if let Some(user) = runs_as {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}

fn find_programs() -> Result<PathBuf> {
    let named = std::env::var_os("ROWCAST_PG_BIN").map(PathBuf::from);
    let on_path: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let debian = (14..=18).rev().map(|major| PathBuf::from(format!("/usr/lib/postgresql/{major}/bin")));
    let candidates: Vec<PathBuf> =
        named.map_or_else(|| on_path.into_iter().chain(debian).collect(), |folder| vec![folder]);
    let initdb = candidates.iter().find_map(|folder| folder.join("initdb").canonicalize().ok());
    let programs = initdb.and_then(|initdb| Some(initdb.parent()?.to_owned()));
    programs.context(
        "PostgreSQL's initdb was not found: install PostgreSQL 14 to 18, or set ROWCAST_PG_BIN to its bin folder",
    )
}
