//! The SQL of a write, and what its failure means to the client.

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::error::RecordError;
use super::select;
use crate::db::{DbError, ErrorKind};
use crate::model::catalog::{Column, Kind, Resource};
use crate::model::entry::Verb::{self, Deleted};
use crate::model::path::Address;

/// Members are named by position, so that no column's name needs escaping.
pub fn object(values: &[(&Column, String)]) -> String {
    format!(
        "{{{}}}",
        values
            .iter()
            .enumerate()
            .map(|(index, (_, json))| format!("\"v{index}\":{json}"))
            .collect::<Vec<_>>()
            .join(",")
    )
}

/// The parameter `$1`, an [`object`], as a row of the columns' own types.
fn typed_row(values: &[(&Column, String)]) -> String {
    let definitions: Vec<String> =
        values.iter().enumerate().map(|(index, (column, _))| format!("v{index} {}", column.declared_type)).collect();
    format!("select * from json_to_record($1::json) as given ({})", definitions.join(", "))
}

pub fn statement(address: &Address<'_>, verb: Verb, values: &[(&Column, String)]) -> String {
    let resource = address.resource;
    let table = &resource.table;
    let id = format!("{} as rowcast_id", resource.id_sql("t0"));
    let columns = values.iter().map(|(column, _)| column.quoted()).collect::<Vec<_>>().join(", ");
    match (address.id.as_ref().map(|id| select::has_id("t0", resource, id)), values.is_empty()) {
        (None, true) => format!("insert into {table} as t0 default values returning {id}"),
        (None, false) => format!("insert into {table} as t0 ({columns}) {} returning {id}", typed_row(values)),
        (Some(this), _) if verb == Deleted => format!("delete from {table} t0 where {this} returning {id}"),
        (Some(this), true) => format!("select {id} from {table} t0 where {this}"),
        (Some(this), false) => {
            format!("update {table} t0 set ({columns}) = ({}) where {this} returning {id}", typed_row(values))
        }
    }
}

/// What the database refused, in terms of fields. Its own words may quote SQL, or others' rows.
pub async fn refusal(
    client: &Client,
    resource: &Resource,
    values: &[(&Column, String)],
    error: DbError,
) -> RecordError {
    let (Some(cause), Ok(())) = (error.cause(), client.batch_execute("rollback").await) else { return error.into() };
    let mut names: Vec<String> = cause.column().map(String::from).into_iter().collect();
    if let Some(constraint) = cause.constraint() {
        names.extend(constraint_columns(client, resource, constraint).await);
    }
    let is_bad_value =
        matches!(error.kind(), ErrorKind::InvalidValue | ErrorKind::LimitExceeded) || cause.datatype().is_some();
    if is_bad_value && let Some(column) = first_invalid_column(client, values).await {
        let problem = if column.kind == Kind::Label {
            "is not one of the values that this field takes".into()
        } else {
            format!("is not a valid {}", column.declared_type)
        };
        return RecordError::Invalid(vec![column.field.to_string()], problem);
    }
    let named =
        resource.columns.iter().filter(|column| column.exposed && names.iter().any(|name| *name == column.name));
    let fields: Vec<String> = named.map(|column| column.field.to_string()).collect();
    match error.kind() {
        ErrorKind::UniqueViolation => RecordError::Conflict(fields, "is already taken".into()),
        ErrorKind::ExclusionViolation => RecordError::Conflict(fields, "conflicts with another record".into()),
        ErrorKind::ForeignKeyViolation | ErrorKind::RestrictViolation if values.is_empty() || names.is_empty() => {
            RecordError::Conflict(fields, "is still referred to by other records".into())
        }
        ErrorKind::ForeignKeyViolation => RecordError::Invalid(fields, "refers to a record that does not exist".into()),
        ErrorKind::NotNullViolation => RecordError::Invalid(fields, "is required".into()),
        ErrorKind::Raised => RecordError::Invalid(fields, "was refused by a rule of the application".into()),
        kind if is_bad_value || matches!(kind, ErrorKind::CheckViolation | ErrorKind::RestrictViolation) => {
            RecordError::Invalid(fields, "has a value that is not allowed".into())
        }
        _ => error.into(),
    }
}

/// The columns of the constraint or unique index of this name.
async fn constraint_columns(client: &Client, resource: &Resource, constraint: &str) -> Vec<String> {
    let sql = "select attname::text from pg_constraint c join pg_attribute on attrelid = conrelid and attnum = any (conkey)
               where conname = $1 and conrelid in (select $2 union select relid from pg_partition_tree($2))
               union select attname::text from pg_index join pg_class i on i.oid = indexrelid join pg_depend d on d.objid = indexrelid
               join pg_attribute on attrelid = indrelid and (attnum = any (indkey) or attnum = refobjsubid) where relname = $1 and indrelid = $2";
    let rows =
        client.query_typed(sql, &[(&constraint, Type::TEXT), (&resource.oid, Type::OID)]).await.unwrap_or_default();
    rows.iter().map(|row| row.get("attname")).collect()
}

/// PostgreSQL does not say which value it could not convert, so each is tried alone.
async fn first_invalid_column<'r>(client: &Client, values: &[(&'r Column, String)]) -> Option<&'r Column> {
    for value in values {
        let alone = std::slice::from_ref(value);
        if client.query_typed(&typed_row(alone), &[(&object(alone), Type::TEXT)]).await.is_err() {
            return Some(value.0);
        }
    }
    None
}
