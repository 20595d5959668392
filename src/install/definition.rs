//! What `migrate` has stored: the file's rules, the tables that they were bound to, and which functions it installed.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use tokio_postgres::Client;

use crate::db::{DbError, literal, text_array};
use crate::model::catalog::{Catalog, Resource, Tenancy};
use crate::model::spec::Spec;

/// They are replaced whole whenever their text differs from what is installed.
const FUNCTIONS: [&str; 9] = [
    include_str!("../../sql/outbox.sql"),
    include_str!("../../sql/capture.sql"),
    include_str!("../../sql/keys.sql"),
    include_str!("../../sql/grants.sql"),
    include_str!("../../sql/resolve.sql"),
    include_str!("../../sql/access.sql"),
    include_str!("../../sql/directory.sql"),
    include_str!("../../sql/upkeep.sql"),
    include_str!("../../sql/privileges.sql"),
];

pub struct Definition {
    pub spec: Spec,
    pub catalog: Catalog,
    functions_digest: String,
}

/// 0 if Rowcast is not installed.
pub(super) async fn schema_version(client: &Client) -> Result<i32, DbError> {
    let sql = "select to_regclass('rowcast.migrations') is not null as is_installed";
    if !client.query_typed_one(sql, &[]).await?.get::<_, bool>("is_installed") {
        return Ok(0);
    }
    Ok(client
        .query_typed_one("select coalesce(max(version), 0) as version from rowcast.migrations", &[])
        .await?
        .get("version"))
}

pub async fn required_definition(client: &Client) -> Result<Definition> {
    let definition =
        Definition::load(client).await?.context("Rowcast is not installed in this database: run `rowcast migrate`")?;
    ensure!(schema_version(client).await? == crate::db::SCHEMA_VERSION, OTHER_VERSION);
    Ok(definition)
}

const OTHER_VERSION: &str = "another version of Rowcast set up this database: run `rowcast migrate`";

pub(super) fn functions_sql(spec: &Spec) -> String {
    let setting = format!(
        "create or replace function rowcast.notifies() returns boolean language sql immutable return {};\n\n",
        spec.notify
    );
    setting + &FUNCTIONS.join("\n")
}

fn functions_digest(spec: &Spec) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, functions_sql(spec).as_bytes());
    base64::prelude::BASE64_STANDARD.encode(digest)
}

impl Definition {
    pub(super) async fn load(client: &Client) -> Result<Option<Self>, DbError> {
        if schema_version(client).await? == 0 {
            return Ok(None);
        }
        let row = client.query_typed_one("select spec, catalog, functions from rowcast.definition", &[]).await?;
        Ok(Some(Self {
            spec: serde_json::from_str(row.get("spec"))?,
            catalog: serde_json::from_str(row.get("catalog"))?,
            functions_digest: row.get("functions"),
        }))
    }

    /// Refuses a gateway whose file or version is not the one that `migrate` installed.
    pub fn check_serves(&self, spec: &Spec) -> Result<()> {
        ensure!(
            self.spec == *spec,
            "the file's resources or access rules differ from those in the database: run `rowcast migrate`"
        );
        ensure!(self.has_functions_of(spec), OTHER_VERSION);
        Ok(())
    }

    pub(super) fn has_functions_of(&self, spec: &Spec) -> bool {
        self.functions_digest == functions_digest(spec)
    }
}

/// The statements that store a definition, and have the SQL functions check the file's grants against it.
pub(super) fn store_sql(spec: &Spec, catalog: &Catalog) -> Result<Vec<String>> {
    let mut statements = vec![
        format!(
            "insert into rowcast.definition values (true, 1, {}, {}, '{}') on conflict (only_row) do update\n\
             set revision = definition.revision + 1, spec = excluded.spec, catalog = excluded.catalog, functions = excluded.functions;",
            literal(&serde_json::to_string(spec)?),
            literal(&serde_json::to_string(catalog)?),
            functions_digest(spec),
        ),
        format!(
            "update rowcast.resources set is_served = false, trusted_since = rowcast.never() where name <> all ({});",
            text_array(catalog.resources.keys())
        ),
    ];
    statements.extend(catalog.resources.values().map(store_resource_sql));
    for (index, grant) in spec.grants.iter().enumerate() {
        let (subject, target) = (literal(&grant.subject), literal(&grant.target));
        statements.push(format!(
            "select rowcast.check_file_grant({index}, '{}', {subject}, {target});",
            grant.effect.as_str()
        ));
    }
    Ok(statements)
}

fn store_resource_sql(resource: &Resource) -> String {
    const COLUMNS: [&str; 9] = [
        "inherits",
        "relation",
        "key_columns",
        "key_types",
        "table_oid",
        "is_served",
        "parent",
        "placement_column",
        "fixed_tenant",
    ];
    let or_null = |text: Option<&str>| text.map_or("null".into(), literal);
    let values = [
        resource.inherits().to_string(),
        literal(&resource.table),
        text_array(resource.key_columns().map(|column| &column.name)),
        text_array(resource.key_columns().map(|column| &column.base_type)),
        resource.oid.to_string(),
        "true".into(),
        or_null(resource.parent().map(|parent| parent.resource.as_str())),
        or_null(resource.placement().and_then(|field| resource.column(field)).map(|column| column.name.as_str())),
        or_null(if let Tenancy::Fixed(tenant) = &resource.tenancy { Some(tenant) } else { None }),
    ];
    let (columns, values) = (COLUMNS.join(", "), values.join(", "));
    format!(
        "insert into rowcast.resources (name, {columns}) values ({}, {values})\non conflict (name) do update set ({columns}) = ({values});",
        literal(&resource.name)
    )
}
