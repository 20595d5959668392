//! `migrate`: the statements that take a database from what it has to what the file asks for.

use anyhow::{Context, Result, bail, ensure};
use tokio_postgres::Client;

use super::bind::{Binding, bind};
use super::continuity;
use super::definition::{self, Definition, schema_version};
use super::lock::exclusively;
use crate::access::Rules;
use crate::db::{DbError, SCHEMA_VERSION, pinned_settings};
use crate::directory::relist_sql;
use crate::model::catalog::{Catalog, Column};
use crate::model::spec::Spec;
use crate::schema::NeededFields;
use crate::schema::shape::Shape;
use crate::schema::triggers::{self, Watched};

/// Tables change here, one file a version. Never edit one that has been released.
const MIGRATIONS: [&str; SCHEMA_VERSION as usize] =
    [include_str!("../../migrations/0001_schema.sql"), include_str!("../../migrations/0002_evidence.sql")];

#[derive(Clone, Copy)]
pub enum Goal<'a> {
    File {
        spec: &'a Spec,
        new_epoch: bool,
    },
    /// What is stored, on today's tables, with no column exposed that was not before.
    Repair,
}

#[derive(Default)]
pub struct Plan {
    pub statements: Vec<String>,
    /// What the statements change, in words.
    pub changes: Vec<String>,
    pub missing_indexes: Vec<String>,
}

/// What `migrate` would do.
pub async fn preview(client: &Client, goal: Goal<'_>) -> Result<Plan> {
    client.batch_execute("begin").await?;
    let plan = plan(client, goal).await;
    client.batch_execute("rollback").await?;
    plan
}

pub async fn migrate(client: &Client, goal: Goal<'_>) -> Result<Plan> {
    exclusively(client, async || {
        let plan = plan(client, goal).await?;
        let script = plan.statements.join("\n") + "\nnotify rowcast_outbox;";
        let Err(error) = client.batch_execute(&script).await.map_err(DbError::from) else { return Ok(plan) };
        match error.message_for_caller() {
            Some(message) => bail!(message),
            None => Err(error).context("cannot apply the changes"),
        }
    })
    .await
}

async fn plan(client: &Client, goal: Goal<'_>) -> Result<Plan> {
    check_server(client).await?;
    let version = schema_version(client).await?;
    ensure!(version <= SCHEMA_VERSION, "a newer Rowcast set up this database: upgrade this one");
    let stored = Definition::load(client).await?;
    let (spec, new_epoch) = match (goal, &stored) {
        (Goal::File { spec, new_epoch }, _) => (spec, new_epoch),
        (Goal::Repair, Some(stored)) => (stored.check_serves(&stored.spec).map(|()| &stored.spec)?, false),
        (Goal::Repair, None) => bail!("Rowcast is not installed in this database"),
    };
    // An empty file is more likely a failed download or a wrong path than a wish to stop watching everything.
    ensure!(
        !spec.resources.is_empty() || stored.as_ref().is_none_or(|stored| stored.spec.resources.is_empty()),
        "the file names no resource, so every trigger would be removed; correct it, or run `rowcast uninstall`"
    );
    let mut binding = bind(client, spec).await?;
    if let (Goal::Repair, Some(stored)) = (goal, &stored) {
        expose_no_more(&mut binding.catalog, &stored.catalog);
    }
    let catalog = &binding.catalog;
    let continuity = continuity::plan(client, version, stored.as_ref(), spec, &binding).await?;

    let mut plan = Plan { missing_indexes: binding.missing_indexes.clone(), ..Plan::default() };
    plan.upgrade_schema(version, &binding);
    if stored.as_ref().is_none_or(|stored| !stored.has_functions_of(spec)) {
        plan.step("installed the SQL functions", [definition::functions_sql(spec)]);
    }
    plan.step("took the grants of renamed resources along: every client will refetch", continuity.renames);
    plan.install_triggers(client, version, &binding).await?;
    // A new revision also has gateways look at the tables before they answer another request.
    let is_stored = stored.as_ref().is_some_and(|stored| stored.spec == *spec && stored.catalog == *catalog);
    if !is_stored || continuity.has_drifted || !plan.changes.is_empty() {
        let change = format!("stored {} resource(s) and {} grant(s)", spec.resources.len(), spec.grants.len());
        plan.step(
            change,
            [definition::store_sql(spec, catalog)?, continuity.drifts, continuity::baselines_sql(catalog)].concat(),
        );
    }
    // From then on only the sequencer lists, since it alone knows how far the tables' changes have been applied.
    if catalog.directory.has_queries() && stored.is_none_or(|stored| !stored.catalog.directory.has_queries()) {
        plan.step("listed the directory", [first_listing_sql(catalog)]);
    }
    if new_epoch {
        plan.step("ended the epoch: every client will refetch", ["delete from rowcast.epoch;".into()]);
    }
    Ok(plan)
}

async fn check_server(client: &Client) -> Result<()> {
    let sql = "select current_setting('server_version_num')::int as version, getdatabaseencoding()::text as encoding";
    let server = client.query_typed_one(sql, &[]).await?;
    ensure!(server.get::<_, i32>("version") >= 140_000, "Rowcast needs PostgreSQL 14 or later");
    ensure!(
        server.get::<_, &str>("encoding") != "SQL_ASCII",
        "the database's encoding is SQL_ASCII, whose rows need not be valid text"
    );
    Ok(())
}

impl Plan {
    /// A step with no statements is no change.
    fn step(&mut self, change: impl Into<String>, statements: impl IntoIterator<Item = String>) {
        let before = self.statements.len();
        self.statements.extend(statements);
        if self.statements.len() > before {
            self.changes.push(change.into());
        }
    }

    fn upgrade_schema(&mut self, version: i32, binding: &Binding) {
        if version == 0 {
            self.statements.push(
                "create schema if not exists rowcast;\ncreate table rowcast.migrations (version integer primary key);"
                    .into(),
            );
        } else if version < SCHEMA_VERSION {
            // In the order that writers take them, or one that holds its table and awaits the outbox would deadlock.
            let tables: Vec<&str> =
                binding.shapes.iter().chain(&binding.watched).map(|shape| shape.name.as_str()).collect();
            let access_tables = "rowcast.users, rowcast.session_ends, rowcast.members, rowcast.tokens, rowcast.grants";
            self.statements.push(format!("lock table {}, {access_tables};", tables.join(", ")));
        }
        for (number, sql) in (1..).zip(MIGRATIONS).filter(|(number, _)| *number > version) {
            let statements = [sql.into(), format!("insert into rowcast.migrations values ({number});")];
            self.step(format!("installed version {number} of the rowcast schema"), statements);
        }
        if version == 0 {
            self.statements.push(
                "insert into rowcast.batches select 0, pg_current_snapshot(), system_identifier, 'rowcast.outbox'::regclass from pg_control_system();".into(),
            );
        }
    }

    async fn install_triggers(&mut self, client: &Client, version: i32, binding: &Binding) -> Result<()> {
        let catalog = &binding.catalog;
        let of_resources = catalog.resources.values().map(Watched::Resource).zip(&binding.shapes);
        let of_directory = catalog.directory.watch.iter().map(Watched::Directory).zip(&binding.watched);
        let tables: Vec<(Watched<'_>, &Shape)> = of_resources.chain(of_directory).collect();
        let rules = Rules::new(0, catalog.clone());
        let needed = if version == 0 {
            NeededFields::of_file(&rules)
        } else {
            NeededFields::load(client, &rules, "rowcast.grants").await?
        };

        self.step("removed the triggers that are no longer needed", triggers::strays(client, &tables).await?);
        for (watched, shape) in tables {
            let function = triggers::outdated(client, vec![watched.function(&needed)]).await?;
            let change = match watched {
                Watched::Resource(_) => format!("installed the triggers on {}", shape.name),
                Watched::Directory(_) => format!("watching {} for the directory", shape.name),
            };
            self.step(change, function.into_iter().map(|function| function.sql).chain(watched.mend(shape)));
        }
        Ok(())
    }
}

fn first_listing_sql(catalog: &Catalog) -> String {
    format!(
        "{} select count(*) from ({}) changes where not exists (select from rowcast.users where is_listed
         union all select from rowcast.members where is_listed union all select from rowcast.grants where is_listed);",
        pinned_settings("local"),
        relist_sql(&catalog.directory, None)
    )
}

/// A column stays exposed or hidden by its name, and within a table that was not replaced, by its number too.
fn expose_no_more(catalog: &mut Catalog, earlier: &Catalog) {
    for (resource, before) in catalog.resources.values_mut().zip(earlier.resources.values()) {
        let is_replaced = resource.oid != before.oid;
        for column in &mut resource.columns {
            let is_same = |old: &Column| old.name == column.name && (is_replaced || old.number == column.number);
            column.exposed &= before.columns.iter().any(|old| old.exposed && is_same(old));
        }
    }
}
