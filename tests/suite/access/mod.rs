//! Every stream hears what its token may read, and nothing else.

mod explain;
mod filters;
mod grants;
mod jwts;
mod parents;
mod revocation;
mod tokens;

use crate::support::*;

const SCHEMA: &str = "
    create table stores (id int primary key, tenant text);
    create table cards (id int primary key, tenant text, owner text, private boolean default false, name text);
    create table perks (id int primary key, card_id int references cards on delete cascade, name text,
                        store_id int references stores on delete set null);
    create table claims (id int primary key, perk_id int, owner text)";
const RULES: &str = "
    resources.store = { table = 'stores', plural = 'stores', tenant = 'tenant' }
    resources.credit-card = { table = 'cards', plural = 'credit-cards', tenant = 'tenant', owner = 'owner', hidden = ['private'] }
    resources.perk = { table = 'perks', plural = 'perks', parent = { resource = 'credit-card', column = 'card_id' } }
    resources.claim = { table = 'claims', plural = 'claims', parent = { resource = 'perk', column = 'perk_id' }, inherit = false, owner = 'owner' }";

/// Tenant `t` has ann, who owns card 1 with perk 2, and bob, who may read nothing yet.
async fn wallet(setup: &str) -> (World, Gateway) {
    let world = World::new(SCHEMA, RULES).await;
    world
        .sql(&format!(
            "select rowcast.put_user('t', 'ann'), rowcast.put_user('t', 'bob');
             insert into cards values (1, 't', 'ann'); insert into perks values (2, 1); {setup}"
        ))
        .await;
    let gateway = world.serve().await;
    (world, gateway)
}

const SHARE_CARD: &str = "select rowcast.allow('t', 'users/bob', 'credit-card/1');";
const REVOKE_ALL: &str = "select rowcast.revoke(id) from rowcast.grants;";
const RENAME_CARD: &str = "update cards set name = gen_random_uuid() where id = 1;";
const CARD: &str = "/api/aep/credit-cards/1";
/// What a grant on a card bears on.
const REFETCH_CARDS: &str = "access.changed claim,credit-card,perk";
