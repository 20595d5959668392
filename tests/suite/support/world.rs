//! One test's database and configuration file.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rowcast::db::{Cluster, Connection, Target};
use tokio::process::Command;
use tokio_postgres::SimpleQueryMessage;

use super::{Gateway, Relay, eventually};

pub const SECRET: &str = "a secret of thirty-two bytes, or more";

pub static CLUSTER: LazyLock<Cluster> =
    LazyLock::new(|| Cluster::start("fsync = off\nmax_connections = 400\nmax_prepared_transactions = 10").unwrap());

pub struct World {
    /// Of the database, and of the ordinary role that owns it.
    pub name: String,
    pub url: String,
    pub folder: tempfile::TempDir,
}

pub struct Session(pub Connection);

impl Session {
    pub async fn open(url: &str) -> Self {
        Self(Target::parse(url).unwrap().connect().await.unwrap())
    }

    /// Every row's values as text, or the database's complaint with its hint.
    pub async fn attempt(&self, sql: &str) -> Result<Vec<Vec<String>>, String> {
        let messages = self.0.client.simple_query(sql).await;
        let messages = messages.map_err(|error| error.as_db_error().map_or(error.to_string(), ToString::to_string))?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|n| row.get(n).unwrap_or_default().into()).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    /// The first value of the last row, if any.
    pub async fn sql(&self, sql: &str) -> String {
        let mut rows = self.attempt(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql}"));
        rows.pop().and_then(|row| row.into_iter().next()).unwrap_or_default()
    }
}

pub fn merge(base: &mut toml::Table, extra: toml::Table) {
    for (key, value) in extra {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(extra)) => merge(base, extra),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

impl World {
    /// With the schema's tables, and nothing of Rowcast's.
    pub async fn bare(cluster: &Cluster, schema: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("world{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let world = Self { url: cluster.create_database(&name).unwrap(), name, folder: tempfile::tempdir().unwrap() };
        world.sql(schema).await;
        world
    }

    pub async fn new(schema: &str, rules: &str) -> Self {
        Self::on(&CLUSTER, schema, rules).await
    }

    pub async fn on(cluster: &Cluster, schema: &str, rules: &str) -> Self {
        let world = Self::bare(cluster, schema).await;
        world.migrate(rules).await;
        world
    }

    /// The demo's households: sam and alex in maple, kim in birch. `settings` are added to its file.
    pub async fn household(settings: &str) -> Self {
        Self::household_on(&CLUSTER, settings).await
    }

    pub async fn household_on(cluster: &Cluster, settings: &str) -> Self {
        let rules = format!("{settings}\n{}", include_str!("../../../examples/household/rowcast.toml"));
        let world = Self::on(cluster, include_str!("../../../examples/household/schema.sql"), &rules).await;
        world.sql(include_str!("../../../examples/household/seed.sql")).await;
        world
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.path().join("rowcast.toml")
    }

    /// Writes the file: this database, free ports and a quick keepalive, unless `rules` say otherwise.
    pub fn configure(&self, rules: &str) {
        let base = format!(
            "database.url = '{}'\nauth.jwt_secret = '{SECRET}'\n\
             [server]\nlisten = '127.0.0.1:0'\nadmin_listen = '127.0.0.1:0'\nkeepalive = '50ms'",
            self.url
        );
        let mut file: toml::Table = base.parse().unwrap();
        merge(&mut file, rules.parse().unwrap());
        std::fs::write(self.config_file(), file.to_string()).unwrap();
    }

    pub async fn migrate(&self, rules: &str) -> String {
        self.configure(rules);
        self.rowcast(&["migrate"]).await.unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rowcast"));
        command.args(arguments).current_dir(self.folder.path()).kill_on_drop(true);
        for name in ["ROWCAST_DATABASE_URL", "ROWCAST_DATABASE_DIRECT_URL", "ROWCAST_JWT_SECRET", "ROWCAST_LOG"] {
            command.env_remove(name);
        }
        command
    }

    /// The command's output, or its complaint if it failed.
    pub async fn rowcast(&self, arguments: &[&str]) -> Result<String, String> {
        let output = tokio::time::timeout(super::DEADLINE, self.command(arguments).output()).await.unwrap().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!err.contains("panicked"), "{err}");
        if output.status.success() { Ok(out.trim_end().into()) } else { Err(out + &err) }
    }

    /// A gateway that has sequenced all that was written so far.
    pub async fn serve(&self) -> Gateway {
        let gateway = Gateway::start(self.command(&["serve"])).await;
        self.settle().await;
        gateway
    }

    /// The command for a gateway that reaches the database through a relay.
    pub fn serve_through(&self, relay: &Relay) -> Command {
        let mut command = self.command(&["serve"]);
        command.env("ROWCAST_DATABASE_URL", relay.reroute(&self.url));
        command
    }

    pub async fn session(&self) -> Session {
        Session::open(&self.url).await
    }

    /// Runs the statements as one transaction. See [`Session::sql`].
    pub async fn sql(&self, sql: &str) -> String {
        self.session().await.sql(sql).await
    }

    /// Waits until all that has committed is in the log.
    pub async fn settle(&self) -> Session {
        let session = self.session().await;
        eventually("the outbox is read", async || session.sql("select waiting from rowcast.backlog()").await == "0")
            .await;
        session
    }

    /// The tenant's newest sequence, once settled.
    pub async fn head(&self, tenant: &str) -> i64 {
        let sql = format!("select * from rowcast.head({})", rowcast::db::literal(tenant));
        self.settle().await.sql(&sql).await.parse().unwrap()
    }
}
