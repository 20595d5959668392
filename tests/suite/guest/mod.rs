//! Capture fails no write, costs it little, and lends no one its privileges.

mod casts;
mod columns;
mod large_values;

use crate::support::*;

/// The user `u` of tenant `t` may read every `thing`. `keys` go into its section.
fn rules(keys: &str) -> String {
    format!(
        "grants = [{{ subject = 'users/u', target = '*', capability = 'write' }}]
         [resources.thing]\ntable = 'things'\nplural = 'things'\ntenant_id = 't'\nwritable = true\n{keys}"
    )
}

async fn things(schema: &str, keys: &str) -> World {
    let world = World::new(schema, &rules(keys)).await;
    world.sql("select rowcast.put_user('t', 'u'), rowcast.put_user('t', 'guest')").await;
    world
}
