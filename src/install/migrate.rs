//! `migrate`: the statements that take a database from what it has to what the file asks for.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use tokio_postgres::Client;

use super::bind::bind;
use super::lock::exclusively;
use super::triggers::{self, Role};
use crate::db::{DbError, IMAGE_SETTINGS, literal, pinned_settings};
use crate::model::catalog::{Catalog, Column};
use crate::model::spec::Spec;

/// Tables change here, one file a version. Never edit one that has been released.
const MIGRATIONS: [&str; 1] = [include_str!("../../migrations/0001_schema.sql")];

/// Functions are replaced whole whenever their text differs from what is installed.
const FUNCTIONS: [&str; 6] = [
    include_str!("../../sql/capture.sql"),
    include_str!("../../sql/access.sql"),
    include_str!("../../sql/resolve.sql"),
    include_str!("../../sql/directory.sql"),
    include_str!("../../sql/upkeep.sql"),
    include_str!("../../sql/privileges.sql"),
];

pub struct Definition {
    pub spec: Spec,
    pub catalog: Catalog,
    functions: String,
}

#[derive(Clone, Copy)]
pub enum Wish<'a> {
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

impl Plan {
    fn step(&mut self, change: impl Into<String>, statements: impl IntoIterator<Item = String>) {
        let before = self.statements.len();
        self.statements.extend(statements);
        if self.statements.len() > before {
            self.changes.push(change.into());
        }
    }
}

impl Definition {
    /// Refuses a gateway whose file or version is not the one that `migrate` installed.
    pub fn check_serves(&self, spec: &Spec) -> Result<()> {
        ensure!(
            self.spec == *spec,
            "the file's resources or access rules differ from those in the database: run `rowcast migrate`"
        );
        ensure!(
            self.functions == digest(&functions(spec)),
            "another version of Rowcast set up this database: run `rowcast migrate`"
        );
        Ok(())
    }
}

/// 0 if Rowcast is not installed.
pub(super) async fn schema_version(client: &Client) -> Result<usize, DbError> {
    if !client.query_typed_one("select to_regclass('rowcast.migrations') is not null", &[]).await?.get::<_, bool>(0) {
        return Ok(0);
    }
    Ok(client.query_typed_one("select count(*) from rowcast.migrations", &[]).await?.get::<_, i64>(0) as usize)
}

pub async fn required_definition(client: &Client) -> Result<Definition> {
    stored_definition(client).await?.context("Rowcast is not installed in this database: run `rowcast migrate`")
}

async fn stored_definition(client: &Client) -> Result<Option<Definition>, DbError> {
    if schema_version(client).await? == 0 {
        return Ok(None);
    }
    let row = client.query_typed_one("select spec, catalog, functions from rowcast.definition", &[]).await?;
    Ok(Some(Definition {
        spec: serde_json::from_str(row.get(0))?,
        catalog: serde_json::from_str(row.get(1))?,
        functions: row.get(2),
    }))
}

fn functions(spec: &Spec) -> String {
    let setting = format!(
        "create or replace function rowcast.notifies() returns boolean language sql immutable return {};\n\n",
        spec.notify
    );
    let pins = ["capture", "capture_watched"]
        .map(|trigger| format!("alter function rowcast.{trigger}() set {};\n", IMAGE_SETTINGS.join(" set ")));
    setting + &FUNCTIONS.join("\n") + &pins.concat()
}

fn digest(text: &str) -> String {
    base64::prelude::BASE64_STANDARD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes()))
}

/// What `migrate` would do.
pub async fn preview(client: &Client, wish: Wish<'_>) -> Result<Plan> {
    client.batch_execute("begin").await?;
    let plan = plan(client, wish).await;
    client.batch_execute("rollback").await?;
    plan
}

async fn plan(client: &Client, wish: Wish<'_>) -> Result<Plan> {
    let server = client
        .query_typed_one("select current_setting('server_version_num')::int, getdatabaseencoding()::text", &[])
        .await?;
    ensure!(server.get::<_, i32>(0) >= 140_000, "Rowcast needs PostgreSQL 14 or later");
    ensure!(
        server.get::<_, &str>(1) != "SQL_ASCII",
        "the database's encoding is SQL_ASCII, whose rows need not be valid text"
    );
    let version = schema_version(client).await?;
    ensure!(version <= MIGRATIONS.len(), "a newer Rowcast set up this database: upgrade this one");
    let stored = stored_definition(client).await?;
    let (spec, new_epoch) = match (wish, &stored) {
        (Wish::File { spec, new_epoch }, _) => (spec, new_epoch),
        (Wish::Repair, Some(stored)) => (stored.check_serves(&stored.spec).map(|()| &stored.spec)?, false),
        (Wish::Repair, None) => bail!("Rowcast is not installed in this database"),
    };
    let mut binding = bind(client, spec).await?;
    if let (Wish::Repair, Some(stored)) = (wish, &stored) {
        expose_no_more(&mut binding.catalog, &stored.catalog);
    }
    let mut plan = Plan { missing_indexes: binding.missing_indexes, ..Plan::default() };

    if version == 0 {
        plan.statements.push(
            "create schema if not exists rowcast;\ncreate table rowcast.migrations (version integer primary key);"
                .into(),
        );
    }
    for (number, sql) in (1..).zip(MIGRATIONS).skip(version) {
        plan.step(
            format!("installed version {number} of the rowcast schema"),
            [sql.into(), format!("insert into rowcast.migrations values ({number});")],
        );
    }
    if version == 0 {
        plan.statements.push("insert into rowcast.batches select 0, pg_current_snapshot(), system_identifier, 'rowcast.outbox'::regclass from pg_control_system();".into());
    }
    let functions = functions(spec);
    let functions_digest = digest(&functions);
    let has_new_functions = stored.as_ref().is_none_or(|stored| stored.functions != functions_digest);
    plan.step("installed the SQL functions", has_new_functions.then_some(functions));
    plan.step(
        "removed the triggers of tables that are no longer watched",
        triggers::strays(client, &binding.shapes, &binding.watched).await?,
    );
    for shape in &binding.shapes {
        plan.step(format!("installed the triggers on {}", shape.name), triggers::mend(shape, Role::Resource));
    }
    for shape in &binding.watched {
        plan.step(format!("watching {} for the directory", shape.name), triggers::mend(shape, Role::Directory));
    }
    if has_new_functions
        || stored.as_ref().is_none_or(|stored| stored.spec != *spec || stored.catalog != binding.catalog)
    {
        let change = format!("stored {} resource(s) and {} grant(s)", spec.resources.len(), spec.grants.len());
        plan.step(change, store(spec, &binding.catalog, &functions_digest)?);
    }
    // From then on only the sequencer lists, since it alone knows how far the tables' changes have been applied.
    let has_queries = |catalog: &Catalog| catalog.directory.queries.iter().any(Option::is_some);
    let is_first_listing = has_queries(&binding.catalog) && stored.is_none_or(|stored| !has_queries(&stored.catalog));
    let listing = format!(
        "{} select count(*) from ({}) changes where not exists (select from rowcast.users where is_listed
         union all select from rowcast.members where is_listed union all select from rowcast.grants where is_listed);",
        pinned_settings("local"),
        binding.catalog.directory.relist(None)
    );
    plan.step("listed the directory", is_first_listing.then_some(listing));
    plan.step("ended the epoch: every client will refetch", new_epoch.then(|| "delete from rowcast.epoch;".into()));
    Ok(plan)
}

/// A column keeps its standing by name, and within a table that was not replaced, by number too.
fn expose_no_more(catalog: &mut Catalog, earlier: &Catalog) {
    for (resource, before) in catalog.resources.values_mut().zip(earlier.resources.values()) {
        let is_replaced = resource.oid != before.oid;
        for column in &mut resource.columns {
            let is_same = |old: &Column| old.name == column.name && (is_replaced || old.number == column.number);
            column.exposed &= before.columns.iter().any(|old| old.exposed && is_same(old));
        }
    }
}

fn store(spec: &Spec, catalog: &Catalog, functions_digest: &str) -> Result<Vec<String>> {
    let mut statements = vec![
        format!(
            "insert into rowcast.definition values (true, 1, {}, {}, '{functions_digest}') on conflict (only_row) do update\n\
             set revision = definition.revision + 1, spec = excluded.spec, catalog = excluded.catalog, functions = excluded.functions;",
            literal(&serde_json::to_string(spec)?),
            literal(&serde_json::to_string(catalog)?),
        ),
        "delete from rowcast.resources;".into(),
    ];
    statements.extend(catalog.resources.values().map(|resource| {
        let list = |part: fn(&Column) -> &str| {
            resource.key_columns().map(|column| literal(part(column))).collect::<Vec<_>>().join(", ")
        };
        format!(
            "insert into rowcast.resources values ({}, {}, {}, array[{}], array[{}]);",
            literal(&resource.name),
            resource.inherits(),
            literal(&resource.table),
            list(|column| &column.name),
            list(|column| &column.base_type),
        )
    }));
    Ok(statements)
}

pub async fn migrate(client: &Client, wish: Wish<'_>) -> Result<Plan> {
    exclusively(client, async || {
        let plan = plan(client, wish).await?;
        let script = plan.statements.join("\n") + "\nnotify rowcast_outbox;";
        client.batch_execute(&script).await.context("cannot apply the changes")?;
        Ok(plan)
    })
    .await
}
