//! `/openapi.json`: the fixed routes from their handlers, and each resource's from the catalog.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use utoipa::{IntoParams, OpenApi};

use super::records::PageQuery;
use super::{ApiError, App, Reply, events, management};
use crate::db::DbError;
use crate::model::catalog::{Catalog, Column, Kind, Resource};

#[derive(OpenApi)]
#[openapi(
    info(title = "Rowcast"),
    paths(events::record_feed, events::thin_feed),
    nest((path = "/api/tenants/{tenant}", api = management::Document, tags = ["management"])),
    components(schemas(ApiError))
)]
struct Fixed;

pub async fn document(State(app): State<Arc<App>>) -> Reply<Json<Value>> {
    let generation = app.hub.generation().ok_or(DbError::Behind)?;
    let mut document = json!(Fixed::openapi());
    for resource in generation.rules.catalog.resources.values() {
        add_resource(&mut document, &generation.rules.catalog, resource);
    }
    document["components"]["securitySchemes"] = json!({"bearer": {"type": "http", "scheme": "bearer"}});
    document["security"] = json!([{"bearer": []}]);
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            operation["responses"]["default"] = response("An error", reference("Error"));
        }
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        item["parameters"] = names
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
    }
    Ok(Json(document))
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn response(description: &str, schema: Value) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schema}}})
}

fn column_schema(column: &Column) -> Value {
    let mut types = match column.kind {
        _ if column.is_array => vec!["array"],
        Kind::Json => return json!({"description": column.declared_type}),
        Kind::Boolean => vec!["boolean"],
        Kind::Integer => vec!["integer"],
        // NaN and the infinities are strings.
        Kind::Decimal | Kind::Float => vec!["number", "string"],
        Kind::Text | Kind::Uuid | Kind::Time | Kind::Label => vec!["string"],
    };
    types.extend(column.nullable.then_some("null"));
    json!({"type": types, "description": column.declared_type})
}

fn add_resource(document: &mut Value, catalog: &Catalog, resource: &Resource) {
    let name = &resource.name;
    let exposed = || resource.columns.iter().filter(|column| column.exposed);
    let mut record: Value = exposed().map(|column| (column.field.as_str(), column_schema(column))).collect();
    (record["id"], record["path"]) = (json!({"type": "string"}), json!({"type": "string"}));
    let is_settable = |column: &&Column| {
        !column.generated
            && Some(&column.field) != resource.placement()
            && Some(&column.field) != resource.owner.as_ref()
    };
    let settable: Value =
        exposed().filter(is_settable).map(|column| (column.field.as_str(), column_schema(column))).collect();
    let required: Vec<_> = exposed()
        .filter(is_settable)
        .filter(|column| !column.nullable && !column.has_default)
        .map(|column| &column.field)
        .collect();
    // The prefix keeps a resource called `Error` apart from ours.
    let schema_name = format!("record.{name}");
    document["components"]["schemas"][&schema_name] =
        json!({"type": "object", "properties": record, "required": ["id", "path"]});

    let item = catalog
        .lineage(name)
        .fold(String::new(), |below, above| format!("/{}/{{{}}}{below}", above.plural, above.name));
    let collection = item.rsplit_once('/').map_or("", |(collection, _)| collection);
    let operation = |verb: &str, status: &str, reply: Value| json!({"operationId": format!("{verb}.{name}"), "tags": [name], "responses": {status: reply}});
    let one = || response("The record", reference(&schema_name));
    let body = |required: &[_]| json!({"required": true, "content": {"application/json": {"schema": {"type": "object", "properties": settable, "required": required}}}});
    let if_match = json!([{"name": "If-Match", "in": "header", "schema": {"type": "string"}}]);
    let page = json!({"type": "object", "required": ["results", "next_page_token", "last_event_id"], "properties": {
        "results": {"type": "array", "items": reference(&schema_name)},
        "next_page_token": {"type": "string", "description": "Empty on the last page."},
        "last_event_id": {"type": "string", "description": "Stream from here to miss nothing."},
    }});

    let (mut on_collection, mut on_item) = (
        json!({"get": operation("list", "200", response("A page", page))}),
        json!({"get": operation("get", "200", one())}),
    );
    on_collection["get"]["parameters"] = json!(PageQuery::into_params(|| None));
    document["paths"][format!("/v1{item}")] = json!({"get": operation("refetch", "200", one())});
    if resource.writable {
        on_collection["post"] = operation("create", "201", one());
        on_collection["post"]["requestBody"] = body(&required);
        on_item["patch"] = operation("update", "200", one());
        on_item["patch"]["requestBody"] = body(&[]);
        on_item["delete"] = operation("delete", "204", json!({"description": "Deleted"}));
        (on_item["patch"]["parameters"], on_item["delete"]["parameters"]) = (if_match.clone(), if_match);
    }
    document["paths"][format!("/api/aep{collection}")] = on_collection;
    document["paths"][format!("/api/aep{item}")] = on_item;
}
