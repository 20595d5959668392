//! What a table's or a column's name suggests.

use heck::ToSnakeCase;

/// Each list is in order of preference.
pub const TENANT_COLUMNS: [&str; 12] = [
    "tenant_id",
    "tenant",
    "household_id",
    "organization_id",
    "organisation_id",
    "org_id",
    "workspace_id",
    "space_id",
    "company_id",
    "family_id",
    "account_id",
    "group_id",
];
pub const OWNER_COLUMNS: [&str; 7] =
    ["owner_id", "owner", "created_by", "created_by_id", "creator_id", "author_id", "user_id"];
pub const USER_TABLES: [&str; 8] =
    ["users", "user", "auth_user", "people", "person", "app_user", "members", "accounts"];
pub const DISPLAY_NAME_COLUMNS: [&str; 4] = ["display_name", "name", "full_name", "username"];

/// Found anywhere in a name, and found only as a whole word.
const SECRET_PARTS: [&str; 9] =
    ["password", "passwd", "passphrase", "secret", "token", "credential", "apikey", "crypt", "webhook"];
const SECRET_WORDS: [&str; 17] = [
    "internal", "hash", "digest", "salt", "key", "pass", "pw", "pwd", "pin", "otp", "totp", "ssn", "cvv", "iban",
    "session", "cookie", "recovery",
];

pub fn words(name: &str) -> Vec<String> {
    name.to_snake_case().split('_').map(String::from).collect()
}

pub fn looks_secret(name: &str) -> bool {
    words(name).iter().any(|word| {
        SECRET_WORDS.contains(&singular(word).as_str()) || SECRET_PARTS.iter().any(|part| word.contains(part))
    })
}

pub fn reason_to_skip(table: &str) -> Option<&'static str> {
    let is_bookkeeping =
        |word: &String| word.contains("migration") || ["alembic", "flyway", "goose"].contains(&word.as_str());
    if words(table).iter().any(is_bookkeeping) {
        Some("it looks like a migration tool's")
    } else {
        looks_secret(table).then_some("it looks like it holds secrets")
    }
}

/// Letters, digits and dashes, as a resource's name must be.
pub fn slug(table: &str) -> String {
    let slug = words(table).join("-").replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    if slug.starts_with(|first: char| first.is_ascii_alphabetic()) { slug } else { format!("table-{slug}") }
}

pub fn singular(name: &str) -> String {
    let endings = [
        ("people", "person"),
        ("ies", "y"),
        ("sses", "ss"),
        ("shes", "sh"),
        ("ches", "ch"),
        ("xes", "x"),
        ("ss", "ss"),
        ("us", "us"),
        ("s", ""),
    ];
    let changed = endings.iter().find_map(|(plural, one)| Some(format!("{}{one}", name.strip_suffix(plural)?)));
    changed.filter(|name| !name.is_empty()).unwrap_or(name.into())
}
