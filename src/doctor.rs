//! Checks of an installation, each with its remedy. None of them changes anything.

use anyhow::Result;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::access::Rules;
use crate::auth::Authenticator;
use crate::db::{Database, DbError, ErrorKind, Lock};
use crate::http::tls::Certificate;
use crate::install::{self, Goal};
use crate::model::catalog::{Catalog, Health};
use crate::model::config::Config;
use crate::model::grant::Grant;
use crate::model::spelling::nearest;
use crate::schema;

/// A change that has waited this many seconds for the sequencer is a fault.
const LONGEST_WAIT: f64 = 60.0;
const MIGRATE: &str = "run `rowcast migrate`";

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Fine,
    Warning,
    Fault,
}

pub struct Finding {
    pub level: Level,
    pub topic: &'static str,
    pub message: String,
    pub remedy: Option<String>,
}

struct Doctor<'a> {
    config: &'a Config,
    tell: &'a mut dyn FnMut(Finding),
    topic: &'static str,
    has_complained: bool,
}

/// Tells each finding as it is made. It stops early where later checks would mean nothing.
pub async fn examine(config: &Config, tell: &mut dyn FnMut(Finding)) {
    let mut doctor = Doctor { config, tell, topic: "connection", has_complained: false };
    if let Err(error) = doctor.examine().await {
        let remedy = match error.downcast_ref::<DbError>().map(DbError::kind) {
            Some(ErrorKind::PermissionDenied) => {
                "connect as the role that ran `rowcast migrate`, which must own the tables"
            }
            _ if doctor.topic == "connection" => {
                "check database.url, and that PostgreSQL is running and accepts this role"
            }
            _ => MIGRATE,
        };
        doctor.complain(Level::Fault, format!("{error:#}"), remedy);
    }
}

impl Doctor<'_> {
    fn complain(&mut self, level: Level, message: String, remedy: impl Into<String>) {
        self.has_complained = true;
        (self.tell)(Finding { level, topic: self.topic, message, remedy: Some(remedy.into()) });
    }

    /// Ends a topic, with this message if it had no complaint, and begins the next.
    fn pass(&mut self, message: impl Into<String>, next: &'static str) {
        if !std::mem::take(&mut self.has_complained) {
            (self.tell)(Finding { level: Level::Fine, topic: self.topic, message: message.into(), remedy: None });
        }
        self.topic = next;
    }

    async fn examine(&mut self) -> Result<()> {
        let database = Database::new(&self.config.database)?;
        let connection = database.direct.connect().await?;
        let client = &connection.client;
        let sql = "select format('PostgreSQL %s, as %s', current_setting('server_version'), current_user), pg_is_in_recovery()";
        let server = database.query(sql, &[]).await?.remove(0);
        if server.get(1) {
            self.complain(Level::Fault, "the database is a standby".into(), "point database.url at the primary");
        }
        self.pass(server.get::<_, String>(0), "notify");

        if let Err(error) = database.direct.check_listen().await {
            self.complain(
                Level::Fault,
                format!("{error:#}"),
                "give database.direct_url a session of its own on the primary",
            );
        }
        self.pass("a NOTIFY from one session reached another", "settings");

        let refusals = [
            Authenticator::new(&self.config.auth, database.clone()).err(),
            Certificate::load(&self.config.server).err(),
        ];
        for error in refusals.into_iter().flatten() {
            self.complain(Level::Fault, format!("{error:#}"), "correct the file");
        }
        self.pass("tokens can be checked", "schema");

        let definition = install::required_definition(client).await?;
        if let Err(error) = definition.check_serves(&self.config.spec()) {
            self.complain(Level::Fault, error.to_string(), MIGRATE);
        }
        self.pass("the database holds this file's rules", "privileges");

        let catalog = schema::fit(client, definition.catalog).await?.catalog;
        self.privileges(client, &catalog).await?;
        self.triggers_and_indexes(client, &catalog).await;
        self.filters(client, Rules::new(0, catalog)).await?;
        self.suspended_grants(client).await?;
        Ok(self.progress(client).await?)
    }

    async fn privileges(&mut self, client: &Client, catalog: &Catalog) -> Result<(), DbError> {
        let of_resources = catalog.resources.values().map(|resource| (&resource.table, resource.writable));
        for (table, is_written) in of_resources.chain(catalog.directory.watch.iter().map(|watch| (&watch.table, false)))
        {
            let sql = "select string_agg(needed, ', '), quote_ident(current_user) from unnest($2) needed
                       where not has_table_privilege(to_regclass($1), needed)";
            let needed = &["select", "insert", "update", "delete"][..if is_written { 4 } else { 1 }];
            let row = client.query_typed_one(sql, &[(table, Type::TEXT), (&needed, Type::TEXT_ARRAY)]).await?;
            if let (Some(lacking), role) = (row.get::<_, Option<&str>>(0), row.get::<_, &str>(1)) {
                self.complain(
                    Level::Fault,
                    format!("this role lacks {lacking} on {table}"),
                    format!("grant {lacking} on {table} to {role};"),
                );
            }
        }
        self.pass("this role may use every table", "triggers");
        Ok(())
    }

    async fn triggers_and_indexes(&mut self, client: &Client, catalog: &Catalog) {
        for resource in catalog.resources.values() {
            let trouble = match resource.health {
                Health::Watched => continue,
                Health::Unwatched => "a trigger on its table, or on a parent's, is dropped or disabled",
                Health::Withheld => "its table, or a column that decides access, is gone or replaced",
            };
            self.complain(Level::Fault, format!("{} ({}): {trouble}", resource.name, resource.table), MIGRATE);
        }
        if catalog.directory.is_unwatched {
            self.complain(Level::Fault, "a table that the directory watches, or its trigger, is gone".into(), MIGRATE);
        }
        let plan = install::preview(client, Goal::File { spec: &self.config.spec(), new_epoch: false }).await;
        match &plan {
            Err(error) => self.complain(
                Level::Fault,
                format!("{error:#}"),
                format!("correct the file or the table, then {MIGRATE}"),
            ),
            Ok(plan) if plan.changes.is_empty() || self.has_complained => {}
            Ok(plan) => {
                self.complain(Level::Warning, format!("migrate would have {}", plan.changes.join("; ")), MIGRATE)
            }
        }
        self.pass("every table is watched", "indexes");
        if let Ok(plan) = plan {
            for statement in plan.missing_indexes {
                self.complain(
                    Level::Warning,
                    "an index is missing, so a large table would be scanned".into(),
                    statement,
                );
            }
            self.pass("none is missing", "filters");
        }
        self.topic = "filters";
    }

    async fn filters(&mut self, client: &Client, rules: Rules) -> Result<(), DbError> {
        let sql = "select distinct on (resource, effect, filter) to_json(g)::text, count(*) over (partition by resource, effect, filter)
                   from rowcast.live_grants g where filter is not null";
        let mut grants: Vec<(Grant, i64)> = rules.catalog.grants.iter().map(|grant| (grant.clone(), 1)).collect();
        for row in client.query_typed(sql, &[]).await? {
            grants.push((serde_json::from_str(row.get(0))?, row.get(1)));
        }
        let sql = "select jsonb_object_keys(attributes) from rowcast.users union select unnest('{id,display_name,email}'::text[])";
        let known: Vec<String> = client.query_typed(sql, &[]).await?.iter().map(|row| row.get(0)).collect();
        for (grant, count) in grants {
            let rule = rules.rule(grant.clone());
            let compiled = rules.catalog.resources.keys().find_map(|name| rule.filter(name)?.as_ref().ok());
            if let Some(name) =
                compiled.and_then(|filter| filter.attributes().iter().find(|name| !known.contains(&name.to_string())))
            {
                let message = format!("\"{grant}\" needs subject.{name}, which no user has{}", nearest(name, &known));
                self.complain(Level::Warning, message, "correct the filter, or add that column to directory.users");
            }
            let Some(fault) = rules.filter_fault(&grant) else { continue };
            let remedy = match grant.id.starts_with("grants[") || grant.is_listed() {
                true => format!("correct it where the file or the directory gives it, then {MIGRATE}"),
                false => format!("`rowcast grant revoke {}`, and make it again", grant.id),
            };
            self.complain(
                Level::Fault,
                format!("{count} grant(s) such as \"{grant}\" never allow and always deny: {fault}"),
                remedy,
            );
        }
        self.pass("all compile", "grants");
        Ok(())
    }

    async fn suspended_grants(&mut self, client: &Client) -> Result<(), DbError> {
        let sql = "select case when record is not null then resource end as resource, count(*), min(tenant) as tenant
                   from rowcast.live_grants where is_suspended group by 1 order by 1";
        for row in client.query_typed(sql, &[]).await? {
            let (count, tenant): (i64, &str) = (row.get("count"), row.get("tenant"));
            let (cause, narrowed) = match row.get::<_, Option<&str>>("resource") {
                Some(name) => (
                    format!("on records of {name} are suspended: their ids may now be other records'"),
                    format!("--resource {name}"),
                ),
                None => ("of tokens are suspended: their users' ids may now be other people's".into(), "ID".into()),
            };
            let remedy = format!(
                "see them with `rowcast grant list --tenant {tenant}`, revoke any that are stale, then `rowcast grant resume {narrowed}`"
            );
            self.complain(Level::Warning, format!("{count} allow(s) {cause}"), remedy);
        }
        self.pass("none is suspended", "sequencer");
        Ok(())
    }

    async fn progress(&mut self, client: &Client) -> Result<(), DbError> {
        let sql = format!(
            "select exists ({}), (select directory_fault from rowcast.observed), waiting, oldest_seconds,
                 pg_size_pretty(pg_total_relation_size('rowcast.outbox'))
             from rowcast.backlog()",
            Lock::Leader.holders()
        );
        let row = client.query_typed_one(&sql, &[]).await?;
        let (has_sequencer, waiting, oldest): (bool, i64, f64) = (row.get(0), row.get(2), row.get(3));
        if !has_sequencer {
            self.complain(
                Level::Warning,
                "no gateway is running, so changes pile up in the outbox".into(),
                "run `rowcast serve`",
            );
        }
        if let Some(fault) = row.get::<_, Option<&str>>(1) {
            let remedy = "run the queries of [directory] by hand, and correct them or the row that they fail on";
            self.complain(Level::Fault, format!("the directory is failing, and so denies: {fault}"), remedy);
        }
        self.pass("a gateway is sequencing", "outbox");
        let backlog =
            format!("{waiting} row(s) wait, the oldest for {oldest:.0} s; the table takes {}", row.get::<_, &str>(4));
        if oldest > LONGEST_WAIT {
            let remedy = if has_sequencer {
                "read the log of the gateway whose rowcast_sequencer is 1"
            } else {
                "run `rowcast serve`"
            };
            self.complain(Level::Fault, backlog.clone(), remedy);
        }
        self.pass(backlog, "");
        Ok(())
    }
}
