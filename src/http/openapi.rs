//! `/openapi.json`: the fixed routes from their handlers, and each resource's from the catalog.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use utoipa::{IntoParams, OpenApi};

use super::app::App;
use super::error::{ApiError, Reply};
use super::records::PageQuery;
use super::{events, management};
use crate::db::DbError;
use crate::model::Text;
use crate::model::catalog::{Catalog, Column, Kind, Resource};

#[derive(OpenApi)]
#[openapi(
    info(title = "Rowcast"),
    paths(events::record_feed, events::thin_feed),
    nest((path = "/api/tenants/{tenant}", api = management::Document, tags = ["management"])),
    components(schemas(ApiError))
)]
struct FixedRoutes;

pub async fn document(State(app): State<Arc<App>>) -> Reply<Json<Value>> {
    let generation = app.hub.generation().ok_or(DbError::Behind)?;
    let mut document = json!(FixedRoutes::openapi());
    for resource in generation.rules.catalog.resources.values() {
        add_resource(&mut document, &generation.rules.catalog, resource);
    }
    document["components"]["securitySchemes"] = json!({"bearer": {"type": "http", "scheme": "bearer"}});
    document["security"] = json!([{"bearer": []}]);
    add_errors_and_path_parameters(&mut document);
    Ok(Json(document))
}

fn add_errors_and_path_parameters(document: &mut Value) {
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            operation["responses"]["default"] = response("An error", reference("Error"));
        }
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        item["parameters"] = names
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
    }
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
    if column.nullable {
        types.push("null");
    }
    json!({"type": types, "description": column.declared_type})
}

fn properties<'a>(columns: impl Iterator<Item = &'a Column>) -> Value {
    columns.map(|column| (column.field.as_str(), column_schema(column))).collect()
}

fn record_schema(resource: &Resource) -> Value {
    let mut properties = properties(resource.columns.iter().filter(|column| column.exposed));
    properties["id"] = json!({"type": "string"});
    properties["path"] = json!({"type": "string"});
    json!({"type": "object", "properties": properties, "required": ["id", "path"]})
}

fn page_schema(record: &Value) -> Value {
    json!({"type": "object", "required": ["results", "next_page_token", "last_event_id"], "properties": {
        "results": {"type": "array", "items": record},
        "next_page_token": {"type": "string", "description": "Empty on the last page."},
        "last_event_id": {"type": "string", "description": "Stream from here to miss nothing."},
    }})
}

/// The columns that a body may set. The token and the path set the tenant, the parent and the owner.
fn settable(resource: &Resource) -> impl Iterator<Item = &Column> {
    resource.columns.iter().filter(|column| {
        column.exposed
            && !column.generated
            && Some(&column.field) != resource.placement()
            && Some(&column.field) != resource.owner.as_ref()
    })
}

fn request_body(resource: &Resource, required: &[&Text]) -> Value {
    let schema = json!({"type": "object", "properties": properties(settable(resource)), "required": required});
    json!({"required": true, "content": {"application/json": {"schema": schema}}})
}

fn operation(resource: &Resource, verb: &str, status: &str, reply: &Value) -> Value {
    let name = &resource.name;
    json!({"operationId": format!("{verb}.{name}"), "tags": [name], "responses": {status: reply}})
}

fn add_resource(document: &mut Value, catalog: &Catalog, resource: &Resource) {
    // The prefix keeps a resource called `Error` apart from ours.
    let schema_name = format!("record.{}", resource.name);
    document["components"]["schemas"][&schema_name] = record_schema(resource);
    let record = response("The record", reference(&schema_name));
    let page = response("A page", page_schema(&reference(&schema_name)));

    let mut on_collection = json!({"get": operation(resource, "list", "200", &page)});
    on_collection["get"]["parameters"] = json!(PageQuery::into_params(|| None));
    let mut on_item = json!({"get": operation(resource, "get", "200", &record)});
    if resource.writable {
        add_writes(&mut on_collection, &mut on_item, resource, &record);
    }

    let item = catalog
        .lineage(&resource.name)
        .fold(String::new(), |below, above| format!("/{}/{{{}}}{below}", above.plural, above.name));
    let collection = item.rsplit_once('/').map_or("", |(collection, _)| collection);
    document["paths"][format!("/v1{item}")] = json!({"get": operation(resource, "refetch", "200", &record)});
    document["paths"][format!("/api/aep{collection}")] = on_collection;
    document["paths"][format!("/api/aep{item}")] = on_item;
}

fn add_writes(on_collection: &mut Value, on_item: &mut Value, resource: &Resource, record: &Value) {
    let required = settable(resource).filter(|column| !column.nullable && !column.has_default);
    let required: Vec<&Text> = required.map(|column| &column.field).collect();
    let if_match = json!([{"name": "If-Match", "in": "header", "schema": {"type": "string"}}]);
    on_collection["post"] = operation(resource, "create", "201", record);
    on_collection["post"]["requestBody"] = request_body(resource, &required);
    on_item["patch"] = operation(resource, "update", "200", record);
    on_item["patch"]["requestBody"] = request_body(resource, &[]);
    on_item["patch"]["parameters"] = if_match.clone();
    on_item["delete"] = operation(resource, "delete", "204", &json!({"description": "Deleted"}));
    on_item["delete"]["parameters"] = if_match;
}
