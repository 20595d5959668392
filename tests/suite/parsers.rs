//! Seeded fuzzing of the parsers that Rowcast has of its own.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed};
use rowcast::filter::{Filter, Vocabulary};
use rowcast::model::catalog::Catalog;
use rowcast::model::cursor::{Cursor, Feed};
use rowcast::model::path::{self, Address};
use rowcast::model::row::Row;

use crate::support::*;

const SCHEMA: &str = "
    create table shelves (id text primary key, tenant text);
    create table things (a text, b text, shelf text, n int, d numeric, f float8, t timestamptz, flag boolean, tags text[], j jsonb, primary key (a, b))";
const RULES: &str = "
    resources.shelf = { table = 'shelves', plural = 'shelves', tenant = 'tenant' }
    resources.thing = { table = 'things', plural = 'things', parent = { resource = 'shelf', column = 'shelf' } }
    grants = [{ subject = 'everyone', target = '*' }]";
const ROWS: &str = r#"select rowcast.put_user('t', 'u'); insert into shelves values ('s', 't'); insert into things values
    ('', 'b', 's', 0, 0.5, 0.5, '2030-01-01 00:00+00', true, '{a}', '{"k": 1}'), ('a', '%', 's', 1, 1.0, 'NaN', 'infinity', false, '{}', '"a"'),
    ('A', 'é', 's', -1, 'NaN', -1, '1900-01-01 00:00+00', null, '{{a},{NULL}}', '[1]'), ('u', 'u', 's', null, null, null, null, null, null, null)"#;

fn samples<T: std::fmt::Debug>(cases: u32, strategy: impl Strategy<Value = T>) -> Vec<T> {
    let mut runner =
        proptest::test_runner::TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    (0..cases).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

async fn stocked() -> (World, Catalog) {
    let world = World::new(SCHEMA, RULES).await;
    world.sql(ROWS).await;
    let catalog = serde_json::from_str(&world.sql("select catalog from rowcast.definition").await).unwrap();
    (world, catalog)
}

#[test]
fn a_cursor_survives_both_spellings_and_junk_is_none() {
    for (epoch, sequence, junk) in samples(5000, (any::<u128>(), 0..i64::MAX, "[^0-9\\s]\\PC{0,5}")) {
        let cursor = Cursor { epoch: uuid::Uuid::from_u128(epoch), sequence };
        for feed in [Feed::Record, Feed::Thin] {
            assert_eq!(Cursor::parse(&cursor.spelled_for(feed)), Some(cursor));
            assert_eq!(Cursor::parse(&(cursor.spelled_for(feed) + &junk)), None);
        }
        assert_eq!(Cursor::parse(&junk), None);
    }
}

#[tokio::test]
async fn a_path_leads_back_to_its_ids_and_junk_to_no_other() {
    let (_, catalog) = stocked().await;
    let part = "([-,/%.é ]|%2C|%25|\\PC){0,4}";
    for (shelf, a, b) in samples(5000, (part, part, part)) {
        let (id, mut spelled) = (path::join_key(&[&a, &b]), String::new());
        path::push_record(&mut spelled, &catalog.resources["shelf"], &shelf);
        path::push_record(&mut spelled, &catalog.resources["thing"], &id);
        let address = Address::parse(&catalog, &spelled).unwrap();
        assert_eq!((address.parents, address.id), (vec![Some(shelf.as_str().into())], Some(id.clone())));
        assert_eq!(path::split_key(address.resource, &id), [a.clone(), b.clone()]);
        let raw = Address::parse(&catalog, &format!("shelves/{shelf}/things/{a},{b}"));
        assert!(raw.and_then(|address| address.id).is_none_or(|id| !id.contains('\0')));
    }
}

#[tokio::test]
async fn a_damaged_page_token_is_refused_or_harmless() {
    let (world, _) = stocked().await;
    let (gateway, token, list) = (world.serve().await, jwt("t", "u"), "/api/aep/shelves/s/things?max_page_size=2");
    let good = gateway.get(list, &token).await.json["next_page_token"].as_str().unwrap().to_owned();
    for (place, length, patch) in samples(400, (0..good.len(), 0..3usize, "[A-Za-z0-9_-]{0,3}")) {
        let damaged = format!("{}{patch}{}", &good[..place], &good[(place + length).min(good.len())..]);
        let outcome = gateway.get(&format!("{list}&page_token={damaged}"), &token).await.outcome();
        assert!(["200", "400 invalid_page_token"].contains(&outcome.as_str()), "{damaged}: {outcome}");
    }
}

fn filters() -> impl Strategy<Value = String> {
    let operand = r"(a|b|n|d|f|t|flag|tags|j|j\.k|subject\.id|null|true|0|1|-1|0\.5|1e30|''|'a'|'%'|'é'|'NaN'|'2030-01-01T01:00:00\+01:00'|\[\]|\['a', null\]|\[1, 0\.5\]|\[n, 1\])";
    let test = "(==|!=|<|<=|>|>=|in)";
    let leaf = prop_oneof![
        4 => (operand, test, operand).prop_map(|(left, test, right)| format!("{left} {test} {right}")),
        1 => (operand, "(contains|startsWith|endsWith)", operand).prop_map(|(left, call, right)| format!("{left}.{call}({right})")),
        1 => operand.prop_map(|inner| format!("has({inner})")),
    ];
    leaf.prop_recursive(2, 4, 2, |inner| {
        (inner.clone(), r"(&&|\|\|)", "!?", inner)
            .prop_map(|(left, join, not, right)| format!("{not}(({left}) {join} ({right}))"))
    })
}

#[tokio::test]
async fn a_lowered_filter_never_panics_and_its_sql_keeps_every_row_that_it_should() {
    let (world, catalog) = stocked().await;
    let (resource, subject, session) =
        (&catalog.resources["thing"], Row::from_object(r#"{"id": "u"}"#).unwrap(), world.session().await);
    let noisy = (filters(), any::<prop::sample::Index>(), "\\PC{0,3}").prop_map(|(text, place, noise)| {
        let place = text.floor_char_boundary(place.index(text.len()));
        format!("{}{noise}{}", &text[..place], &text[place..])
    });
    let mut compiled = 0;
    for source in samples(8000, prop_oneof![3 => filters(), 1 => noisy]) {
        let Ok(filter) = Filter::compile(&source, Vocabulary::All(resource)) else { continue };
        compiled += 1;
        for wanted in [true, false] {
            let Some(condition) = filter.preselect(resource, "x", &subject, wanted) else { continue };
            let rows = session
                .attempt(&format!(
                    "set timezone = 'UTC'; select to_json(x.*) from things x where ({condition}) is not true"
                ))
                .await;
            for dropped in rows.unwrap_or_else(|error| panic!("{source}: {error}")) {
                let row = Row::from_object(&dropped[0]).unwrap();
                assert_ne!(
                    filter.matches(&row, &subject),
                    Some(wanted),
                    "{source} became {condition}, and lost {dropped:?}"
                );
            }
        }
    }
    assert!(compiled > 1000, "{compiled}");
}
