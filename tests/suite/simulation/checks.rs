//! Comparing what the product stored and sent with the model.

use super::model::{Caller, State};
use crate::support::*;

/// One that has committed.
pub struct Transaction {
    /// What its events carry as their `origin`.
    pub origin: String,
    pub before: State,
    pub after: State,
}

pub async fn check_stored_grants(session: &Session, state: &State, uses_directory: bool, context: &str) {
    let sql = "select concat_ws(' ', tenant, subject, coalesce(resource || coalesce('/' || record, ''), '*'), effect,
                   is_suspended::text) from rowcast.live_grants";
    let mut stored = session.attempt(sql).await.unwrap().concat();
    let describe = state.grants.values().map(|grant| {
        let effect = if grant.denies { "deny" } else { "allow" };
        format!("{} {} {} {effect} {}", grant.tenant, grant.subject, grant.target(), grant.is_suspended)
    });
    let mut expected: Vec<String> = describe.collect();
    // The directory lists a set, in which equal grants are one.
    if uses_directory {
        for grants in [&mut stored, &mut expected] {
            grants.sort();
            grants.dedup();
        }
    }
    expected.retain(|grant| !take(&mut stored, grant));
    assert!(
        stored.is_empty() && expected.is_empty(),
        "{context}\nthe grants differ: only stored {stored:?}, only in the model {expected:?}"
    );
}

/// Checks that the model permits each record event at its own transaction, and returns those that were not heard.
pub fn check_events(heard: &[Event], transactions: &[Transaction], caller: &Caller, context: &str) -> Vec<String> {
    let mut unheard: Vec<Vec<String>> =
        transactions.iter().map(|transaction| transaction.before.events(&transaction.after, caller)).collect();
    let mut reached = 0;
    for event in heard.iter().filter(|event| event.name.starts_with("resource.")) {
        let (summary, origin) = (event.summary(), &event.data["origin"]);
        // A `hidden` does not name its transaction.
        let could_be_from = |index: usize| event.name == "resource.hidden" || *origin == transactions[index].origin;
        reached = (reached..transactions.len())
            .find(|index| could_be_from(*index) && take(&mut unheard[*index], &summary))
            .unwrap_or_else(|| panic!("{context}\nthe model does not permit {}", event.raw));
        if let Some(name) = event.data["record"]["name"].as_u64() {
            let view = transactions[reached].after.view(caller);
            assert_eq!(name, view[event.data["path"].as_str().unwrap()], "{context}\n`{summary}` has a wrong name");
        }
    }
    unheard.concat()
}

/// Removes one that is equal to `wanted`. False if there is none.
fn take(items: &mut Vec<String>, wanted: &str) -> bool {
    items.iter().position(|item| item == wanted).map(|index| items.remove(index)).is_some()
}
