//! Types whose owner has given them casts.

use super::*;

const SCHEMA: &str = "
    create type mood as enum ('glad', 'sad');
    create table things (id int primary key, name text, mood mood)";
const WRITES: [(&str, &str); 3] = [
    ("insert into things values (1, 'a', 'glad')", "created things/1"),
    ("update things set name = 'b', mood = 'sad'", "updated things/1"),
    ("delete from things", "deleted things/1"),
];

#[tokio::test]
async fn a_cast_that_throws_fails_no_write() {
    let cast = "create function throw(mood) returns json language plpgsql as 'begin raise ''no JSON''; end';
                create cast (mood as json) with function throw";
    let hidden = "hidden = ['mood']";
    for (before_migrate, after_migrate, keys) in [(cast, "", hidden), ("", cast, hidden), (cast, "", "")] {
        let world = things(&format!("{SCHEMA}; {before_migrate}"), keys).await;
        let gateway = world.serve().await;
        let mut stream = gateway.stream(&jwt("t", "u"), "").await;
        world.sql(after_migrate).await;
        for (sql, event) in WRITES {
            world.sql(sql).await;
            assert_eq!(stream.heard(&world, "t").await, [event], "{keys}");
        }
    }
}

#[tokio::test]
async fn the_owners_casts_never_run_as_a_superuser_who_migrates_and_serves() {
    // A sequence remembers the call even if its transaction is rolled back, and a read-only one throws.
    let casts = "
        create sequence escalations;
        create function note_role() returns text language sql as $$
            select nextval('public.escalations') from pg_roles where rolname = current_user and rolsuper;
            select 'cast by ' || current_user $$;
        create function as_json(mood) returns json language sql as 'select to_json(public.note_role())';
        create function as_text(mood) returns text language sql as 'select public.note_role()';
        create function from_text(text) returns mood language sql
            as $$ select public.note_role(); select 'glad'::public.mood $$;
        create cast (mood as json) with function as_json;
        create cast (mood as text) with function as_text as assignment;
        create cast (text as mood) with function from_text as assignment;
        create function all_from_text(text) returns mood[] language sql as 'select array[public.from_text($1)]';
        create cast (text as mood[]) with function all_from_text as assignment";
    let schema = "create type mood as enum ('glad', 'sad');
                  create table things (id mood primary key, name text, mood mood, moods mood[], secret mood)";
    for (before_migrate, after_migrate) in [("", casts), (casts, "")] {
        let mut world = World::bare(&CLUSTER, &format!("{schema}; {before_migrate}")).await;
        let owner = world.session().await;
        world.url = CLUSTER.url("postgres", &world.name);
        world.migrate(&rules("hidden = ['secret']")).await;
        world.sql("select rowcast.put_user('t', 'u'), rowcast.put_user('t', 'guest')").await;
        let (gateway, token) = (world.serve().await, jwt("t", "u"));
        let mut stream = gateway.stream(&token, "").await;
        owner.sql(after_migrate).await;
        let assert_harmless = async |what: &str, output: &str| {
            world.settle().await;
            assert_eq!(owner.sql("select is_called from escalations").await, "f", "{what}");
            assert!(!output.contains("cast by"), "{what}: {output}");
        };

        owner.sql("insert into things values ('glad', 'a', 'glad', '{sad}', 'sad')").await;
        assert_harmless("the trigger", &stream.next().await.raw).await;
        world.sql("select rowcast.allow('t', 'users/guest', 'thing/glad')").await;
        assert_harmless("allow", &world.sql("select record from rowcast.live_grants").await).await;
        for path in ["things/glad", "things", &format!("things?filter={}", encoded("mood == 'glad'"))] {
            let reply = gateway.get(&format!("/api/aep/{path}"), &token).await;
            assert_harmless(path, &reply.text).await;
            assert!(reply.status == 200 && reply.text.contains("things/glad"), "{path}: {}", reply.text);
        }
        let reply = gateway.get("/api/aep/things", &jwt("t", "guest")).await;
        assert_harmless("a list of what is shared", &reply.text).await;
        assert_contains(&reply.text, "things/glad");
        let reply = gateway.send("PATCH", "/api/aep/things/glad", &token, json!({"mood": "sad"})).await;
        assert_harmless("PATCH", &reply.text).await;
        assert_eq!(reply.json["mood"], "sad", "{}", reply.text);
        owner.sql("update things set id = 'sad'; delete from things").await;
        assert_harmless("a change of key", "").await;
    }
}
