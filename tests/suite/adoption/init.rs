//! `rowcast init`.

use crate::support::*;

/// The file's text, once `migrate` has accepted it.
async fn init(schema: &str) -> (World, String, toml::Table) {
    let world = World::bare(&CLUSTER, schema).await;
    world.rowcast(&["init", "--database-url", &world.url]).await.unwrap();
    let text = std::fs::read_to_string(world.config_file()).unwrap();
    world.rowcast(&["migrate"]).await.unwrap_or_else(|error| panic!("{error}\n{text}"));
    let file = text.parse().unwrap();
    (world, text, file)
}

#[tokio::test]
async fn it_guesses_marks_its_guesses_and_says_what_it_skipped() {
    let (world, text, file) = init(
        r#"create table households (id int primary key, invite_token text);
        create table users (id int primary key, household_id int references households, name text, "passwordHash" text);
        create table categories (id int primary key, household_id int, created_by int, path text, deleted_at date);
        create table "Odd ""Name""
" (category_id int not null references categories, id int not null, api_key text, unique (category_id, id));
        create table settings (user_id int primary key references users, theme text);
        create table logs (household_id int, line text);
        create table countries (id int primary key);
        create table api_tokens (id int primary key, household_id int);
        create table schema_migrations (version int primary key);
        create view everyone as select id from users"#,
    )
    .await;
    let expected: toml::Table = r#"
        household = { table = "households", plural = "households", tenant = "id", columns = ["id"] }
        user = { table = "users", plural = "users", tenant = "household_id", owner = "id", columns = ["id", "household_id", "name"] }
        setting = { table = "settings", plural = "settings", parent = { resource = "user", column = "user_id" }, columns = ["user_id", "theme"] }
        [category]
        table = "categories"
        plural = "categories"
        tenant = "household_id"
        owner = "created_by"
        deleted_when = "deleted_at != null"
        columns = ["id", "household_id", "created_by", "path", "deleted_at"]
        rename = { path = "row_path" }
        [odd-name]
        table = "\"Odd \"\"Name\"\"\n\""
        plural = "odd-name"
        key = ["category_id", "id"]
        parent = { resource = "category", column = "category_id" }
        columns = ["category_id", "id"]
        rename = { id = "row_id" }"#
        .parse()
        .unwrap();
    assert_eq!((file["resources"].as_table(), file.get("grants")), (Some(&expected), None));
    for said in [
        "tenant = \"household_id\"  # guess",
        "Skipped logs: it has no primary key",
        "Skipped countries: no column or foreign key leads to a tenant",
        "Skipped api_tokens: it looks like it holds secrets",
        "Skipped schema_migrations: it looks like a migration tool's",
        "Skipped everyone: `everyone` is not an ordinary or partitioned table",
    ] {
        assert_contains(&text, said);
    }
    assert_contains(&world.rowcast(&["init", "--database-url", &world.url]).await.unwrap_err(), "exists");
    assert_eq!(std::fs::read_to_string(world.config_file()).unwrap(), text);
}

#[tokio::test]
async fn without_a_tenant_column_there_is_one_tenant_and_circles_are_broken() {
    let (_, _, file) = init(
        "create table a (id int primary key, b_id int not null);
         create table b (id int primary key, a_id int not null references a);
         alter table a add foreign key (b_id) references b",
    )
    .await;
    assert_eq!(file["resources"]["a"]["tenant_id"].as_str(), Some("default"));
    assert_eq!(file["resources"]["b"]["parent"]["resource"].as_str(), Some("a"));
}

#[tokio::test]
async fn migrate_accepts_its_draft_of_every_example() {
    for example in ["household", "messages", "kitchen", "projects", "inventory"] {
        let (_, text, _) =
            init(&std::fs::read_to_string(source(&format!("examples/{example}/schema.sql"))).unwrap()).await;
        assert_contains(&text, "[resources.");
    }
}
