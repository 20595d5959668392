//! The checks, in the order in which they run.

use anyhow::Result;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::report::{Finding, Report};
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

/// Reports each finding as it is made. It stops early where later checks would mean nothing.
pub async fn examine(config: &Config, on_finding: &mut dyn FnMut(Finding)) {
    let mut report = Report::new(on_finding, "connection");
    if let Err(error) = run_checks(&mut report, config).await {
        let remedy = match error.downcast_ref::<DbError>().map(DbError::kind) {
            Some(ErrorKind::PermissionDenied) => {
                "connect as the role that ran `rowcast migrate`, which must own the tables"
            }
            _ if report.topic() == "connection" => {
                "check database.url, and that PostgreSQL is running and accepts this role"
            }
            _ => MIGRATE,
        };
        report.fault(format!("{error:#}"), remedy);
    }
}

async fn run_checks(report: &mut Report<'_>, config: &Config) -> Result<()> {
    let database = Database::new(&config.database)?;
    let connection = database.direct.connect().await?;
    let client = &connection.client;
    server(report, &database).await?;
    notify(report, &database).await;
    settings(report, config, &database);
    let stored = stored_catalog(report, client, config).await?;

    report.begin("privileges");
    let catalog = schema::fit(client, stored).await?.catalog;
    privileges(report, client, &catalog).await?;
    triggers_and_indexes(report, client, config, &catalog).await;
    filters(report, client, Rules::new(0, catalog)).await?;
    suspended_grants(report, client).await?;
    Ok(progress(report, client).await?)
}

async fn server(report: &mut Report<'_>, database: &Database) -> Result<(), DbError> {
    let sql = "select format('PostgreSQL %s, as %s', current_setting('server_version'), current_user) as description,
                   pg_is_in_recovery() as is_standby";
    let row = database.query(sql, &[]).await?.remove(0);
    if row.get("is_standby") {
        report.fault("the database is a standby".into(), "point database.url at the primary");
    }
    report.pass(row.get::<_, String>("description"));
    Ok(())
}

async fn notify(report: &mut Report<'_>, database: &Database) {
    report.begin("notify");
    if let Err(error) = database.direct.check_listen().await {
        report.fault(format!("{error:#}"), "give database.direct_url a session of its own on the primary");
    }
    report.pass("a NOTIFY from one session reached another");
}

fn settings(report: &mut Report<'_>, config: &Config, database: &Database) {
    report.begin("settings");
    if let Err(error) = Authenticator::new(&config.auth, database.clone()) {
        report.fault(format!("{error:#}"), "correct the file");
    }
    if let Err(error) = Certificate::load(&config.server) {
        report.fault(format!("{error:#}"), "correct the file");
    }
    report.pass("tokens can be checked");
}

async fn stored_catalog(report: &mut Report<'_>, client: &Client, config: &Config) -> Result<Catalog> {
    report.begin("schema");
    let definition = install::required_definition(client).await?;
    if let Err(error) = definition.check_serves(&config.spec()) {
        report.fault(error.to_string(), MIGRATE);
    }
    report.pass("the database holds this file's rules");
    Ok(definition.catalog)
}

async fn privileges(report: &mut Report<'_>, client: &Client, catalog: &Catalog) -> Result<(), DbError> {
    let of_resources = catalog.resources.values().map(|resource| (&resource.table, resource.writable));
    for (table, is_written) in of_resources.chain(catalog.directory.watch.iter().map(|watch| (&watch.table, false))) {
        let sql = "select string_agg(needed, ', ') as lacking, quote_ident(current_user) as role from unnest($2) needed
                   where not has_table_privilege(to_regclass($1), needed)";
        let needed = if is_written { vec!["select", "insert", "update", "delete"] } else { vec!["select"] };
        let row = client.query_typed_one(sql, &[(table, Type::TEXT), (&needed, Type::TEXT_ARRAY)]).await?;
        if let Some(lacking) = row.get::<_, Option<&str>>("lacking") {
            let role: &str = row.get("role");
            report.fault(
                format!("this role lacks {lacking} on {table}"),
                format!("grant {lacking} on {table} to {role};"),
            );
        }
    }
    report.pass("this role may use every table");
    Ok(())
}

async fn triggers_and_indexes(report: &mut Report<'_>, client: &Client, config: &Config, catalog: &Catalog) {
    report.begin("triggers");
    for resource in catalog.resources.values() {
        let trouble = match resource.health {
            Health::Watched => continue,
            Health::Unwatched => "a trigger on its table, or on a parent's, is dropped or disabled",
            Health::Withheld => "its table, or a column that decides access, is gone or replaced",
        };
        report.fault(format!("{} ({}): {trouble}", resource.name, resource.table), MIGRATE);
    }
    if catalog.directory.is_unwatched {
        report.fault("a table that the directory watches, or its trigger, is gone".into(), MIGRATE);
    }
    let plan = install::preview(client, Goal::File { spec: &config.spec(), new_epoch: false }).await;
    match &plan {
        Err(error) => report.fault(format!("{error:#}"), format!("correct the file or the table, then {MIGRATE}")),
        Ok(plan) if plan.changes.is_empty() || report.has_problem() => {}
        Ok(plan) => report.warn(format!("migrate would have {}", plan.changes.join("; ")), MIGRATE),
    }
    report.pass("every table is watched");
    if let Ok(plan) = plan {
        report.begin("indexes");
        for statement in plan.missing_indexes {
            report.warn("an index is missing, so a large table would be scanned".into(), statement);
        }
        report.pass("none is missing");
    }
}

async fn filters(report: &mut Report<'_>, client: &Client, rules: Rules) -> Result<(), DbError> {
    report.begin("filters");
    let sql = "select distinct on (resource, effect, filter) to_json(g)::text as grant,
                   count(*) over (partition by resource, effect, filter) as count
               from rowcast.live_grants g where filter is not null";
    let mut grants: Vec<(Grant, i64)> = rules.catalog.grants.iter().map(|grant| (grant.clone(), 1)).collect();
    for row in client.query_typed(sql, &[]).await? {
        grants.push((serde_json::from_str(row.get("grant"))?, row.get("count")));
    }
    let sql = "select jsonb_object_keys(attributes) as name from rowcast.users
               union select unnest('{id,display_name,email}'::text[])";
    let known: Vec<String> = client.query_typed(sql, &[]).await?.iter().map(|row| row.get("name")).collect();
    for (grant, count) in grants {
        let rule = rules.rule(grant.clone());
        let compiled = rules.catalog.resources.keys().find_map(|name| rule.filter(name)?.as_ref().ok());
        if let Some(name) =
            compiled.and_then(|filter| filter.attributes().iter().find(|name| !known.contains(&name.to_string())))
        {
            let message = format!("\"{grant}\" needs subject.{name}, which no user has{}", nearest(name, &known));
            report.warn(message, "correct the filter, or add that column to directory.users");
        }
        let Some(fault) = rules.filter_fault(&grant) else { continue };
        let remedy = if grant.id.starts_with("grants[") || grant.is_listed() {
            format!("correct it where the file or the directory gives it, then {MIGRATE}")
        } else {
            format!("`rowcast grant revoke {}`, and make it again", grant.id)
        };
        report.fault(format!("{count} grant(s) such as \"{grant}\" never allow and always deny: {fault}"), remedy);
    }
    report.pass("all compile");
    Ok(())
}

async fn suspended_grants(report: &mut Report<'_>, client: &Client) -> Result<(), DbError> {
    report.begin("grants");
    let sql = "select case when record is not null then resource end as resource, count(*), min(tenant) as tenant
               from rowcast.live_grants where is_suspended group by 1 order by 1";
    for row in client.query_typed(sql, &[]).await? {
        let count: i64 = row.get("count");
        let tenant: &str = row.get("tenant");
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
        report.warn(format!("{count} allow(s) {cause}"), remedy);
    }
    report.pass("none is suspended");
    Ok(())
}

async fn progress(report: &mut Report<'_>, client: &Client) -> Result<(), DbError> {
    report.begin("sequencer");
    let sql = format!(
        "select exists ({}) as has_sequencer, (select directory_fault from rowcast.observed) as directory_fault,
             waiting, oldest_seconds, pg_size_pretty(pg_total_relation_size('rowcast.outbox')) as size
         from rowcast.backlog()",
        Lock::Leader.holders()
    );
    let row = client.query_typed_one(&sql, &[]).await?;
    let has_sequencer: bool = row.get("has_sequencer");
    let waiting: i64 = row.get("waiting");
    let oldest: f64 = row.get("oldest_seconds");
    if !has_sequencer {
        report.warn("no gateway is running, so changes pile up in the outbox".into(), "run `rowcast serve`");
    }
    if let Some(fault) = row.get::<_, Option<&str>>("directory_fault") {
        let remedy = "run the queries of [directory] by hand, and correct them or the row that they fail on";
        report.fault(format!("the directory is failing, and so denies: {fault}"), remedy);
    }
    report.pass("a gateway is sequencing");

    report.begin("outbox");
    let backlog =
        format!("{waiting} row(s) wait, the oldest for {oldest:.0} s; the table takes {}", row.get::<_, &str>("size"));
    if oldest > LONGEST_WAIT {
        let remedy = if has_sequencer {
            "read the log of the gateway whose rowcast_sequencer is 1"
        } else {
            "run `rowcast serve`"
        };
        report.fault(backlog.clone(), remedy);
    }
    report.pass(backlog);
    Ok(())
}
