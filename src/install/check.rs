//! Mistakes in the file that only show once it is bound. Each error names its key.

use anyhow::{Context, Result, bail, ensure};
use compact_str::format_compact;

use crate::access::Rules;
use crate::filter::{Filter, Vocabulary};
use crate::model::Text;
use crate::model::catalog::{Catalog, Kind, Resource};
use crate::model::entry::Verb;
use crate::model::grant::Grant;
use crate::model::spec::{EventSpec, GrantSpec};
use crate::model::spelling::nearest;

fn is_name(text: &str, punctuation: &str) -> bool {
    text.len() <= 128
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub fn resources(catalog: &Catalog) -> Result<()> {
    for (name, resource) in &catalog.resources {
        ensure!(
            is_name(name, "-_") && name != "stream",
            "resources.{name}: a name is letters, digits, - and _, and is not `stream`"
        );
        ensure!(is_name(&resource.plural, "-_"), "resources.{name}.plural: a name is letters, digits, - and _");
        for other in catalog.resources.values().filter(|other| other.name < *name) {
            distinct(resource, other)?;
        }
        fields(resource).with_context(|| format!("resources.{name}"))?;
        parent(catalog, resource).with_context(|| format!("resources.{name}.parent"))?;
        if let Some(source) = &resource.deleted_when {
            row_filter(source, Vocabulary::All(resource)).with_context(|| format!("resources.{name}.deleted_when"))?;
        }
        for (position, named) in resource.events.iter().enumerate() {
            event(resource, named).map_err(|error| anyhow::anyhow!("resources.{name}.events[{position}].{error:#}"))?;
        }
    }
    Ok(())
}

fn distinct(resource: &Resource, other: &Resource) -> Result<()> {
    let name = &resource.name;
    let parent_of = |resource: &Resource| resource.parent().map(|parent| parent.resource.clone());
    ensure!(
        !other.name.eq_ignore_ascii_case(name),
        "resources.{name}: the name differs from {} only by case",
        other.name
    );
    ensure!(
        other.oid != resource.oid,
        "resources.{name}.table: {} is already the table of {}",
        resource.table,
        other.name
    );
    ensure!(
        other.plural != resource.plural || parent_of(other) != parent_of(resource),
        "resources.{name}.plural: {} has the same one",
        other.name
    );
    Ok(())
}

fn fields(resource: &Resource) -> Result<()> {
    if let Some(field) = resource.unusable_field() {
        bail!("`{field}` holds an array or JSON, so it cannot be a key, tenant, parent or owner");
    }
    for column in &resource.columns {
        let is_reserved = column.field == "path" || (column.field == "id" && resource.key != ["id"]);
        ensure!(
            !(column.exposed && is_reserved),
            "every record has its own `{0}`, so hide the column or add rename = {{ {1} = \"another_name\" }}",
            column.field,
            column.name
        );
        ensure!(
            resource.columns.iter().filter(|other| other.field == column.field).count() == 1,
            "`rename` gives two columns the name `{}`",
            column.field
        );
    }
    Ok(())
}

fn parent(catalog: &Catalog, resource: &Resource) -> Result<()> {
    let Some(parent) = resource.parent() else { return Ok(()) };
    let Some(above) = catalog.resources.get(&parent.resource) else {
        bail!("there is no resource `{}`{}", parent.resource, nearest(&parent.resource, catalog.resources.keys()));
    };
    ensure!(above.key.len() == 1, "{} has a composite key, which one column cannot refer to", above.name);
    ensure!(catalog.lineage(&resource.name).nth(catalog.resources.len()).is_none(), "the parents go round in a circle");
    Ok(())
}

fn row_filter(source: &str, vocabulary: Vocabulary<'_>) -> Result<()> {
    ensure!(
        !Filter::compile(source, vocabulary)?.uses_subject(),
        "this filter is the same for every caller, so it cannot use `subject`"
    );
    Ok(())
}

fn event(resource: &Resource, event: &EventSpec) -> Result<()> {
    let is_reserved = event.name.starts_with("stream.") || event.name == "access.changed";
    ensure!(
        is_name(&event.name, "-_.:") && !is_reserved,
        "name: `{}` is reserved, or is not letters, digits and - _ . :",
        event.name
    );
    ensure!(!event.on.is_empty(), "on: name at least one of created, updated and deleted");
    ensure!(
        event.changed.is_empty() || event.on.contains(&Verb::Updated),
        "changed: only an update changes columns, and `on` has none"
    );
    ensure!(
        event.becomes.is_none() || event.on != [Verb::Deleted],
        "becomes: nothing becomes true in a delete; use `when`"
    );
    for (key, source) in [("when", &event.when), ("becomes", &event.becomes)] {
        if let Some(source) = source {
            row_filter(source, Vocabulary::Exposed(resource)).context(key)?;
        }
    }
    let data = event.data.iter().flatten();
    for (key, field) in
        event.changed.iter().map(|field| ("changed", field)).chain(data.clone().map(|(_, field)| ("data", field)))
    {
        ensure!(
            resource.column(field).is_some_and(|column| column.exposed) || resource.key == [field.clone()],
            "{key}: `{field}` is hidden from clients"
        );
    }
    for (member, _) in data {
        ensure!(member != "observed_at" && member != "changed_fields", "data: Rowcast sets `{member}` itself");
    }
    Ok(())
}

pub fn grants(catalog: &Catalog, specs: &[GrantSpec]) -> Result<Vec<Grant>> {
    let rules = Rules::new(0, catalog.clone());
    let grants = specs.iter().enumerate().map(|(position, spec)| {
        grant(&rules, position, spec).map_err(|error| anyhow::anyhow!("grants[{position}].{error:#}"))
    });
    grants.collect()
}

/// `rowcast.check_grant` has the rules about a grant's form, and `migrate` asks it too.
fn grant(rules: &Rules, position: usize, spec: &GrantSpec) -> Result<Grant> {
    let mut grant = Grant {
        id: format_compact!("grants[{position}]").into(),
        subject: spec.subject.clone(),
        resource: None,
        record: None,
        effect: spec.effect,
        capability: spec.capability,
        filter: spec.filter.clone(),
    };
    if spec.target != "*" {
        let (name, record) =
            spec.target.split_once('/').map_or((spec.target.as_str(), None), |(name, id)| (name, Some(id)));
        let Some(resource) = rules.resource(name) else {
            bail!("target: there is no resource `{name}`{}", nearest(name, rules.catalog.resources.keys()));
        };
        let is_uuid = resource.key_columns().all(|column| column.kind == Kind::Uuid);
        grant.resource = Some(name.into());
        grant.record = record.map(|id| if is_uuid { Text::from(id).to_lowercase().into() } else { id.into() });
    }
    match rules.filter_fault(&grant) {
        Some(fault) => bail!("filter: {fault}"),
        None => Ok(grant),
    }
}
