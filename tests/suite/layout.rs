//! Imports in `src/` run one way, between files and between modules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The text of each file, by its module path: `feed::hub`, or `feed` for `feed/mod.rs`.
type Sources = BTreeMap<String, String>;
/// What each file or module imports from.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn read_sources(directory: &Path, module: &str, sources: &mut Sources) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let child = format!("{module}::{stem}");
        if path.is_dir() {
            read_sources(&path, &child, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = if matches!(stem, "mod" | "lib") { module.to_owned() } else { child };
            sources.insert(name, fs::read_to_string(&path).unwrap());
        }
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once("::").map_or("", |(parent, _)| parent)
}

/// `a::{b, c::{d, e}}` becomes `a::b`, `a::c::d` and `a::c::e`.
fn expand(tree: &str) -> Vec<String> {
    let items = |list: &str| -> Vec<String> {
        list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    };
    let Some((head, after)) = tree.split_once('}') else { return items(tree) };
    let (before, group) = head.rsplit_once('{').unwrap();
    let (before, prefix) = before.split_at(before.rfind([',', '{']).map_or(0, |index| index + 1));
    let paths: Vec<_> = items(group).iter().map(|item| format!("{prefix}{item}")).collect();
    expand(&format!("{before}{}{after}", paths.join(",")))
}

struct Import {
    /// From the crate's root.
    path: String,
    /// What the importing file calls it.
    name: String,
}

/// The file's imports from this crate. Indented ones, which are those of unit tests, are left out.
fn imports(file: &str, sources: &Sources) -> Vec<Import> {
    let text =
        sources[file].replace("pub use ", "use ").replace("pub(super) use ", "use ").replace("pub(crate) use ", "use ");
    let text = format!("\n{text}");
    let trees = text.split("\nuse ").skip(1).map(|rest| rest.split(';').next().unwrap());
    let mut imports = Vec::new();
    for item in trees.flat_map(expand) {
        let written = item.split(" as ").next().unwrap();
        let first = written.split("::").next().unwrap();
        if !matches!(first, "crate" | "super" | "self") && !sources.contains_key(&format!("{file}::{first}")) {
            continue;
        }
        let path = written.split("::").fold(file.to_owned(), |path, segment| match segment {
            "crate" => segment.to_owned(),
            "super" => parent(&path).to_owned(),
            "self" => path,
            _ => format!("{path}::{segment}"),
        });
        let name = item.rsplit([':', ' ']).next().unwrap().to_owned();
        imports.push(Import { path, name });
    }
    imports
}

/// The file that defines `path`, following re-exports.
fn defining_file<'a>(path: &str, imports: &'a BTreeMap<&str, Vec<Import>>) -> &'a str {
    if let Some((file, _)) = imports.get_key_value(path) {
        return file;
    }
    let (module, name) = path.rsplit_once("::").unwrap();
    match imports.get(module).into_iter().flatten().find(|import| import.name == name) {
        Some(export) => defining_file(&export.path, imports),
        None => defining_file(module, imports),
    }
}

/// The two siblings that an import crosses between: from `a::b::c` to `a::d::e`, `a::b` and `a::d`.
fn siblings(from: &str, to: &str) -> Option<(String, String)> {
    let from: Vec<_> = from.split("::").collect();
    let to: Vec<_> = to.split("::").collect();
    let fork = from.iter().zip(&to).position(|(left, right)| left != right)?;
    Some((from[..=fork].join("::"), to[..=fork].join("::")))
}

/// Searches depth first. `trail` is the way to `node`, and `cleared` holds the nodes that lead to no cycle.
fn visit<'a>(
    graph: &'a Graph,
    node: &'a str,
    trail: &mut Vec<&'a str>,
    cleared: &mut BTreeSet<&'a str>,
) -> Option<String> {
    if let Some(start) = trail.iter().position(|earlier| *earlier == node) {
        return Some(format!("{} -> {node}", trail[start..].join(" -> ")));
    }
    if cleared.contains(node) {
        return None;
    }
    trail.push(node);
    let cycle = graph.get(node).into_iter().flatten().find_map(|next| visit(graph, next, trail, cleared));
    trail.pop();
    cleared.insert(node);
    cycle
}

fn find_cycle(sources: &Sources) -> Option<String> {
    let imports: BTreeMap<_, _> = sources.keys().map(|file| (file.as_str(), imports(file, sources))).collect();
    let mut files = Graph::new();
    let mut modules = Graph::new();
    for (&file, imported) in &imports {
        // A `mod.rs` depends on the files that it declares.
        files.entry(parent(file).to_owned()).or_default().insert(file.to_owned());
        for target in imported.iter().map(|import| defining_file(&import.path, &imports)) {
            if target != file {
                files.entry(file.to_owned()).or_default().insert(target.to_owned());
            }
            if let Some((from, to)) = siblings(file, target) {
                modules.entry(from).or_default().insert(to);
            }
        }
    }
    [files, modules].iter().find_map(|graph| {
        let mut cleared = BTreeSet::new();
        graph.keys().find_map(|node| visit(graph, node, &mut Vec::new(), &mut cleared))
    })
}

#[test]
fn imports_have_no_cycle() {
    let mut sources = Sources::new();
    read_sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "crate", &mut sources);
    assert!(sources.contains_key("crate::feed::hub"));
    assert_eq!(find_cycle(&sources), None);
}

#[test]
fn each_kind_of_cycle_is_found() {
    let cycle = |files: &[(&str, &str)]| {
        find_cycle(&files.iter().map(|(name, text)| (format!("crate::{name}"), text.to_string())).collect())
    };
    let through_a_re_export = [("a", "pub use b::B;"), ("a::b", "use super::c::C;"), ("a::c", "use super::{B, b};")];
    assert_eq!(cycle(&through_a_re_export).unwrap(), "crate::a::b -> crate::a::c -> crate::a::b");

    let with_its_own_mod = [("a", "pub struct A;"), ("a::b", "use super::A;")];
    assert_eq!(cycle(&with_its_own_mod).unwrap(), "crate::a -> crate::a::b -> crate::a");

    let between_modules =
        [("a::w", "use crate::b::{x::{X}};"), ("a::z", ""), ("b::x", ""), ("b::y", "use crate::a::z::Z;")];
    assert_eq!(cycle(&between_modules).unwrap(), "crate::a -> crate::b -> crate::a");

    assert_eq!(cycle(&[("a", "pub use b::B;"), ("a::b", ""), ("a::c", "use super::B;")]), None);
}
