//! The triggers on the application's tables, and the function that is generated for each table.
//!
//! Only the function's body names columns, and PostgreSQL records no dependency on that, so no migration is blocked.

use aws_lc_rs::digest::{SHA256, digest};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::needed::NeededFields;
use super::shape::{Part, Shape};
use crate::db::{DbError, literal};
use crate::image::{LARGEST_IMAGE, LARGEST_VALUE, Layout};
use crate::model::catalog::{Catalog, Column, Resource, Tenancy};
use crate::model::directory::Watch;
use crate::model::encoding::Encoding;

/// A statement's images are packed into outbox rows of about this size.
const PACK_BYTES: usize = 32 << 10;

/// Why a table has triggers. It may have both sets.
#[derive(Clone, Copy)]
pub enum Watched<'a> {
    Resource(&'a Resource),
    Directory(&'a Watch),
}

/// A trigger that a table should have.
struct Wanted<'a> {
    part: &'a Part,
    name: String,
    timing: &'static str,
    level: &'static str,
    /// As `tgenabled` has it: on the Origin, on a Replica, or Always.
    mode: char,
    /// Partitions inherit it.
    is_inherited: bool,
}

/// A table's trigger function, with the layout of the images that it makes.
pub struct Function {
    name: String,
    body: String,
    /// The statements that store the layout and replace the function.
    pub sql: String,
}

pub fn is_truncate_trigger(name: &str) -> bool {
    name.ends_with("_truncate")
}

pub fn is_directory_trigger(name: &str) -> bool {
    name.starts_with("rowcast_watch")
}

fn short_digest(text: &str) -> u64 {
    let bytes = digest(&SHA256, text.as_bytes()).as_ref()[..8].try_into().expect("a digest has more than 8 bytes");
    u64::from_be_bytes(bytes)
}

impl<'a> Watched<'a> {
    /// The tables whose drift bears on grants: the resources', and the directory's table of users.
    pub fn with_baselines(catalog: &'a Catalog) -> impl Iterator<Item = Self> {
        let of_users = catalog.directory.watch.iter().filter(|watch| watch.user_key.is_some());
        catalog.resources.values().map(Self::Resource).chain(of_users.map(Self::Directory))
    }

    /// A resource's name, or a watched table's.
    pub fn name(self) -> &'a str {
        match self {
            Self::Resource(resource) => &resource.name,
            Self::Directory(watch) => &watch.table,
        }
    }

    pub fn table(self) -> &'a str {
        match self {
            Self::Resource(resource) => &resource.table,
            Self::Directory(watch) => &watch.table,
        }
    }

    fn function_name(self) -> String {
        let role = if matches!(self, Self::Resource(_)) { "resource" } else { "directory" };
        let bare = self.table().rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        let readable: String = bare.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(30).collect();
        format!("on_{role}_{readable}_{:08x}", short_digest(self.table()) >> 32)
    }

    fn wanted(self, shape: &'a Shape) -> Vec<Wanted<'a>> {
        let root = &shape.parts[0];
        let (prefix, row_trigger) = match self {
            Self::Resource(_) => ("rowcast", "rowcast_capture"),
            Self::Directory(_) => ("rowcast_watch", "rowcast_watch"),
        };
        let on_statement = |part, event, timing, level, mode| Wanted {
            part,
            name: format!("{prefix}_{event}"),
            timing,
            level,
            mode,
            is_inherited: false,
        };
        let on_row = |name: &str, timing, mode| Wanted {
            part: root,
            name: name.into(),
            timing,
            level: "for each row",
            mode,
            is_inherited: true,
        };
        let mut wanted = Vec::new();
        // Statement triggers make a bulk write cheap, but they miss a write under another table's name.
        if root.kind == 'r' && shape.parts.len() == 1 && !shape.has_parent {
            wanted.extend([
                on_statement(root, "insert", "after insert", "referencing new table new_rows", 'O'),
                on_statement(root, "update", "after update", "referencing old table old_rows new table new_rows", 'O'),
                on_statement(root, "delete", "after delete", "referencing old table old_rows", 'O'),
                on_row(row_trigger, "after insert or update or delete", 'R'),
            ]);
        } else {
            wanted.push(on_row(row_trigger, "after insert or update or delete", 'A'));
        }
        if root.kind == 'p' && matches!(self, Self::Resource(_)) {
            // Triggers fire by name, and this one must see the key as the application's own have left it.
            wanted.push(on_row("zz_rowcast_move", "before update", 'A'));
        }
        wanted.extend(shape.parts.iter().map(|part| on_statement(part, "truncate", "after truncate", "", 'A')));
        wanted
    }

    fn is_in_place(self, wanted: &Wanted<'_>, shape: &Shape) -> bool {
        let function = self.function_name();
        let is_on = |part: &Part| {
            part.trigger(&wanted.name).is_some_and(|found| {
                found.mode == wanted.mode && found.function == function && found.has_argument == (wanted.mode == 'R')
            })
        };
        if wanted.is_inherited { shape.parts.iter().all(is_on) } else { is_on(wanted.part) }
    }

    /// Whether every write is captured. A partition's truncate is noticed without its trigger, so that may be missing.
    pub fn has_triggers(self, shape: &Shape) -> bool {
        self.wanted(shape).iter().all(|wanted| wanted.part.oid != shape.oid || self.is_in_place(wanted, shape))
    }

    /// Statements that add the triggers that the table lacks.
    pub fn mend(self, shape: &Shape) -> Vec<String> {
        let function = self.function_name();
        let mut statements = Vec::new();
        for wanted in self.wanted(shape).iter().filter(|wanted| !self.is_in_place(wanted, shape)) {
            let Wanted { name, timing, level, .. } = wanted;
            let table = &wanted.part.name;
            let (argument, mode) = match wanted.mode {
                'R' => ("'replica'", " replica"),
                'A' => ("", " always"),
                _ => ("", ""),
            };
            statements.push(format!(
                "create or replace trigger {name} {timing} on {table} {level} execute function rowcast.{function}({argument});"
            ));
            statements.push(format!("alter table {table} enable{mode} trigger {name};"));
        }
        statements
    }

    pub fn layout(self, needed: &NeededFields) -> Layout {
        match self {
            Self::Resource(resource) => needed.layout(resource),
            Self::Directory(watch) => Layout::new(&watch.columns, |_| true),
        }
    }

    pub fn function(self, needed: &NeededFields) -> Function {
        let layout = self.layout(needed);
        let fields = serde_json::to_string(&layout).expect("a layout is plain data");
        let (source, is_directory) = (self.name(), matches!(self, Self::Directory(_)));
        let id = (short_digest(&format!("{source} {} {fields}", self.table())) >> 1) as i64;
        let selected =
            |alias: &str| format!("{}, {}, {}", layout.sql(alias), self.place_sql(alias), self.tenant_sql(alias));
        let assigned = |row: &str| {
            let (image, place, tenant) = (layout.sql(row), self.place_sql(row), self.tenant_sql(row));
            format!("{row}_image := {image}; {row}_place := {place}; {row}_tenant := {tenant};")
        };
        let body = format!(
            include_str!("../../sql/templates/capture_trigger.sql"),
            layout = id,
            assign_old = assigned("old"),
            assign_new = assigned("new"),
            old_place = self.place_sql("old"),
            new_place = self.place_sql("new"),
            of_old_row = selected("o"),
            of_table = selected("t"),
            of_inserted =
                format!("{}, {}", layout.sql("t"), if is_directory { self.tenant_sql("t") } else { "null".into() }),
            fallbacks = format!("{}, {}", literal(self.table()), layout.fallbacks_sql()),
            must_mark =
                if is_directory { "true" } else { "tg_op <> 'INSERT' and old_place is distinct from new_place" },
            mark_source = literal(if is_directory { "" } else { source }),
            largest_value = LARGEST_VALUE,
            largest_image = LARGEST_IMAGE,
            pack_bytes = PACK_BYTES,
        );
        let name = self.function_name();
        let settings: String = layout.settings().map(|setting| format!(" set {setting}")).collect();
        // A column's name may hold any fixed tag.
        let tag = format!("$body_{:x}$", short_digest(&body));
        let sql = format!(
            "insert into rowcast.layouts values ({id}, {}, {is_directory}, {}) on conflict (id) do update set source = excluded.source;\n\
             create or replace function rowcast.{name}() returns trigger language plpgsql security definer\n\
             set search_path = pg_catalog, pg_temp set jit = off{settings} as {tag}{body}{tag};\n\
             revoke all on function rowcast.{name} from public;",
            literal(source),
            literal(&fields),
        );
        Function { name, body, sql }
    }

    /// SQL for text that changes when a row's key, tenant or parent does.
    fn place_sql(self, alias: &str) -> String {
        let Self::Resource(resource) = self else { return "''".into() };
        let columns = resource.key.iter().chain(resource.placement()).filter_map(|field| resource.column(field));
        let names: Vec<String> = columns.map(|column| format!("{alias}.{}", column.quoted())).collect();
        format!("row({})::text", names.join(", "))
    }

    /// SQL for a row's tenant as `rowcast.change_marks` holds it.
    fn tenant_sql(self, alias: &str) -> String {
        let column: Option<&Column> = match self {
            Self::Resource(resource @ Resource { tenancy: Tenancy::Field(field), .. }) => resource.column(field),
            Self::Resource(_) => None,
            Self::Directory(watch) => watch.columns.iter().find(|column| Some(&column.name) == watch.tenant.as_ref()),
        };
        // PostgreSQL's text for these types is also how a tenant is spelt.
        match column.filter(|column| matches!(column.encoding, Encoding::Text | Encoding::Number)) {
            Some(column) => format!("left(concat({alias}.{}), 200)", column.quoted()),
            None => "''".into(),
        }
    }
}

/// Those of the functions that are missing or differ from what is installed.
pub async fn outdated(client: &Client, functions: Vec<Function>) -> Result<Vec<Function>, DbError> {
    let sql = "select proname::text as name, prosrc as body from pg_proc
               where pronamespace = to_regnamespace('rowcast') and proname = any ($1::name[])";
    let names: Vec<&str> = functions.iter().map(|function| function.name.as_str()).collect();
    let installed = client.query_typed(sql, &[(&names, Type::TEXT_ARRAY)]).await?;
    let is_installed = |function: &Function| {
        installed
            .iter()
            .any(|row| row.get::<_, &str>("name") == function.name && row.get::<_, &str>("body") == function.body)
    };
    Ok(functions.into_iter().filter(|function| !is_installed(function)).collect())
}

/// Statements that drop every trigger and generated function of Rowcast's but those that these tables should have.
pub async fn strays(client: &Client, tables: &[(Watched<'_>, &Shape)]) -> Result<Vec<String>, DbError> {
    let functions: Vec<String> = tables.iter().map(|(watched, _)| watched.function_name()).collect();
    let wanted = tables.iter().flat_map(|(watched, shape)| watched.wanted(shape));
    let triggers: Vec<String> = wanted.map(|wanted| format!("{} {}", wanted.part.oid, wanted.name)).collect();
    // A renamed table's triggers go with their function, and are made again.
    let sql = "select format('drop trigger if exists %I on %s;', tgname, tgrelid::regclass) as statement
               from pg_trigger join pg_proc p on p.oid = tgfoid join pg_class c on c.oid = tgrelid
               where pronamespace = to_regnamespace('rowcast') and relnamespace <> pronamespace and tgparentid = 0
                   and tgrelid || ' ' || tgname <> all ($2)
               union all
               select format('drop function rowcast.%I cascade;', proname) from pg_proc
               where pronamespace = to_regnamespace('rowcast') and starts_with(proname, 'on_') and proname::text <> all ($1)";
    let rows = client.query_typed(sql, &[(&functions, Type::TEXT_ARRAY), (&triggers, Type::TEXT_ARRAY)]).await?;
    Ok(rows.iter().map(|row| row.get("statement")).collect())
}
