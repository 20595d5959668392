//! The decision: one pure function for streams, requests and `explain`. docs/access.md lists its rules.
//!
//! Whoever builds a chain has already placed it in the caller's tenant.

use super::principal::Principal;
use super::rules::{CompiledFilter, Rules};
use crate::model::catalog::{Health, Resource};
use crate::model::entry::Link;
use crate::model::grant::{Capability, Effect, Grant};
use crate::model::interned::Interned;

#[derive(Clone, Copy, Debug)]
pub enum Decision<'a> {
    NotAUser,
    /// The chain is incomplete, or its resource is unknown or withheld.
    NoRecord,
    Superuser,
    Denied(&'a Grant),
    Owner,
    Allowed(&'a Grant),
    NoGrant,
    /// The token's owner may, but the token was granted nothing that matches.
    TokenLacksGrant,
}

impl Decision<'_> {
    pub fn permits(self) -> bool {
        matches!(self, Self::Superuser | Self::Owner | Self::Allowed(_))
    }
}

/// `chain` is the record, then its parent, and so on to the root.
pub fn decide<'a>(
    rules: &'a Rules,
    caller: &'a Principal,
    chain: &'a [Interned<Link>],
    wanted: Capability,
) -> Decision<'a> {
    let check = Check { rules, caller, wanted };
    let decision = check.for_user(chain);
    if caller.identity.token.is_none() || !decision.permits() {
        return decision;
    }
    if let Some(deny) = check.find_grant(chain, Effect::Deny, Grantee::Token) {
        return Decision::Denied(deny);
    }
    match check.find_grant(chain, Effect::Allow, Grantee::Token) {
        Some(_) => decision,
        None => Decision::TokenLacksGrant,
    }
}

/// All that a record passes down to the decisions about reading its descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Inheritance {
    /// The user may read the record, and so its inheriting descendants too.
    pub is_readable: bool,
    /// No deny on the record or above it shuts out a descendant that has grants of its own.
    pub is_undenied: bool,
    /// The caller's token has an allow on the record or above it.
    pub has_token_grant: bool,
}

pub fn inheritance(rules: &Rules, caller: &Principal, chain: &[Interned<Link>]) -> Inheritance {
    let check = Check { rules, caller, wanted: Capability::Read };
    let decision = check.for_user(chain);
    if matches!(decision, Decision::NotAUser | Decision::NoRecord | Decision::Denied(_))
        || check.find_grant(chain, Effect::Deny, Grantee::Token).is_some()
    {
        return Inheritance::default();
    }
    let has_token_grant = check.find_grant(chain, Effect::Allow, Grantee::Token).is_some();
    Inheritance { is_readable: decision.permits(), is_undenied: true, has_token_grant }
}

#[derive(Clone, Copy, PartialEq)]
enum Grantee {
    /// By name, through a group, or as one of everyone.
    User,
    Token,
}

struct Check<'a> {
    rules: &'a Rules,
    caller: &'a Principal,
    wanted: Capability,
}

impl<'a> Check<'a> {
    fn for_user(&self, chain: &'a [Interned<Link>]) -> Decision<'a> {
        if !self.caller.is_user {
            return Decision::NotAUser;
        }
        let Some((decider, resource)) = self.decider(chain) else { return Decision::NoRecord };
        if self.caller.is_superuser {
            return Decision::Superuser;
        }
        if let Some(deny) = self.find_grant(chain, Effect::Deny, Grantee::User) {
            return Decision::Denied(deny);
        }
        let owner = resource.owner.as_ref().and_then(|field| decider.row.text(field));
        if owner.is_some_and(|owner| self.caller.identity.user == *owner) {
            return Decision::Owner;
        }
        match self.find_grant(std::slice::from_ref(decider), Effect::Allow, Grantee::User) {
            Some(allow) => Decision::Allowed(allow),
            None => Decision::NoGrant,
        }
    }

    /// The link whose owner and allows count: the nearest that does not inherit.
    fn decider(&self, chain: &'a [Interned<Link>]) -> Option<(&'a Interned<Link>, &'a Resource)> {
        let mut links = chain.iter().map_while(|link| Some((link, self.rules.resource(&link.resource)?)));
        links.find(|(_, resource)| !resource.inherits()).filter(|(_, resource)| resource.health != Health::Withheld)
    }

    /// The first grant with this effect that matches any of the links.
    fn find_grant(&self, links: &'a [Interned<Link>], effect: Effect, grantee: Grantee) -> Option<&'a Grant> {
        let is_relevant = |grant: &Grant| {
            grant.effect == effect
                && grant.bears_on(self.wanted)
                && grant.subject.is_token() == (grantee == Grantee::Token)
        };
        links.iter().find_map(|link| {
            self.find_in_callers_grants(link, is_relevant).or_else(|| self.find_in_records_grants(link, is_relevant))
        })
    }

    fn find_in_callers_grants(&self, link: &Link, is_relevant: impl Fn(&Grant) -> bool) -> Option<&'a Grant> {
        let found = self.caller.rules(self.rules).find(|rule| {
            let grant = &rule.grant;
            is_relevant(grant)
                && grant.covers(&link.resource)
                && grant.record.as_ref().is_none_or(|id| *id == link.id)
                && rule.filter(&link.resource).is_none_or(|filter| self.matches(filter, link, grant.effect))
        });
        found.map(|rule| &rule.grant)
    }

    fn find_in_records_grants(&self, link: &'a Link, is_relevant: impl Fn(&Grant) -> bool) -> Option<&'a Grant> {
        let mut grants =
            link.grants.iter().filter(|grant| is_relevant(grant) && self.caller.has_subject(&grant.subject));
        grants.find(|grant| match (&grant.filter, self.rules.resource(&link.resource)) {
            (Some(source), Some(resource)) => self.matches(&self.rules.filter(resource, source), link, grant.effect),
            _ => true,
        })
    }

    /// A filter with no answer never allows and always denies.
    fn matches(&self, filter: &CompiledFilter, link: &Link, effect: Effect) -> bool {
        let answer = filter.as_ref().ok().and_then(|filter| filter.matches(&link.row, &self.caller.attributes));
        answer.unwrap_or(effect == Effect::Deny)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fixtures::{catalog, grant, link};
    use crate::model::grant::Capability::{Read, Write};

    fn rules() -> Rules {
        Rules::new(1, catalog())
    }

    fn sam(grants: &[&str]) -> Principal {
        Principal::sam(&rules(), grants)
    }

    fn superuser(grants: &[&str]) -> Principal {
        let mut caller = sam(grants);
        caller.is_superuser = true;
        caller
    }

    fn record(name: &str, owner: &str, grants: &[&str]) -> Interned<Link> {
        link(name, json!({"owner": owner, "assignee": "sam", "status": "open"}), grants)
    }

    fn project(owner: &str) -> [Interned<Link>; 1] {
        [record("project/1", owner, &[])]
    }

    /// The name of the decision, checked against what it permits.
    fn decide_by(rules: &Rules, caller: &Principal, chain: &[Interned<Link>], wanted: Capability) -> String {
        let decision = decide(rules, caller, chain, wanted);
        let name = format!("{decision:?}").split('(').next().unwrap().to_owned();
        assert_eq!(decision.permits(), ["Superuser", "Owner", "Allowed"].contains(&name.as_str()));
        name
    }

    fn read(caller: &Principal, chain: &[Interned<Link>]) -> String {
        decide_by(&rules(), caller, chain, Read)
    }

    fn write(caller: &Principal, chain: &[Interned<Link>]) -> String {
        decide_by(&rules(), caller, chain, Write)
    }

    #[test]
    fn someone_who_is_not_a_user_is_refused_whatever_they_own_or_hold() {
        let mut caller = superuser(&["allow write * everyone"]);
        caller.is_user = false;
        assert_eq!(read(&caller, &project("sam")), "NotAUser");
    }

    #[test]
    fn a_superuser_may_do_anything_even_where_denied() {
        let caller = superuser(&["deny read * users/sam"]);
        assert_eq!(read(&caller, &project("kim")), "Superuser");
        assert_eq!(write(&caller, &project("kim")), "Superuser");
    }

    #[test]
    fn a_deny_beats_the_owner_and_any_allow() {
        assert_eq!(read(&sam(&["deny read project groups/cooks"]), &project("sam")), "Denied");
        let chain = [record("project/1", "kim", &["allow read project/1 users/sam", "deny read project/1 everyone"])];
        assert_eq!(read(&sam(&["allow write * users/sam"]), &chain), "Denied");
    }

    #[test]
    fn a_deny_on_any_link_reaches_the_record_whether_it_inherits_or_not() {
        let denied = record("project/1", "sam", &["deny read project/1 users/sam"]);
        let task = record("task/1", "sam", &[]);
        assert_eq!(read(&sam(&[]), &[task.clone(), denied.clone()]), "Denied");
        assert_eq!(read(&sam(&[]), &[record("note/1", "sam", &[]), denied]), "Denied");
        let comment = [record("comment/1", "sam", &[]), task, record("project/1", "sam", &[])];
        assert_eq!(read(&sam(&["deny read task users/sam"]), &comment), "Denied");
        assert_eq!(read(&sam(&["deny read comment users/sam"]), &comment), "Denied");
        assert_eq!(read(&sam(&["deny read comment users/sam"]), &comment[1..]), "Owner");
    }

    #[test]
    fn the_owner_may_and_another_user_may_not() {
        assert_eq!(read(&sam(&[]), &project("sam")), "Owner");
        assert_eq!(write(&sam(&[]), &project("sam")), "Owner");
        assert_eq!(read(&sam(&[]), &project("kim")), "NoGrant");
        assert_eq!(read(&sam(&[]), &project("Sam")), "NoGrant");
    }

    #[test]
    fn a_null_owner_is_not_the_user_called_null() {
        let mut caller = sam(&[]);
        caller.identity.user = "null".into();
        assert_eq!(read(&caller, &[link("project/1", json!({"owner": null}), &[])]), "NoGrant");
    }

    #[test]
    fn a_grant_counts_only_for_its_subject() {
        for (subject, expected) in [
            ("everyone", "Allowed"),
            ("users/sam", "Allowed"),
            ("groups/cooks", "Allowed"),
            ("users/kim", "NoGrant"),
            ("groups/sam", "NoGrant"),
            ("tokens/t", "NoGrant"),
        ] {
            let text = format!("allow read project/1 {subject}");
            assert_eq!(read(&sam(&[]), &[record("project/1", "kim", &[&text])]), expected, "{subject}");
            let mut catalog = catalog();
            catalog.grants.push(grant(&text));
            assert_eq!(decide_by(&Rules::new(1, catalog), &sam(&[]), &project("kim"), Read), expected, "{subject}");
        }
        assert_eq!(read(&sam(&[]), &[record("project/1", "sam", &["deny read project/1 users/kim"])]), "Owner");
    }

    #[test]
    fn a_grant_counts_only_for_its_target() {
        for (target, expected) in [
            ("*", "Allowed"),
            ("project", "Allowed"),
            ("project/1", "Allowed"),
            ("project/2", "NoGrant"),
            ("note", "NoGrant"),
            ("note/1", "NoGrant"),
        ] {
            assert_eq!(read(&sam(&[&format!("allow read {target} users/sam")]), &project("kim")), expected, "{target}");
        }
    }

    #[test]
    fn allowing_write_allows_both_and_denying_read_denies_both() {
        for (grant, owner, expected) in [
            ("allow read", "kim", ["Allowed", "NoGrant"]),
            ("allow write", "kim", ["Allowed", "Allowed"]),
            ("deny read", "sam", ["Denied", "Denied"]),
            ("deny write", "sam", ["Owner", "Denied"]),
        ] {
            let caller = sam(&[&format!("{grant} project users/sam")]);
            assert_eq!([read(&caller, &project(owner)), write(&caller, &project(owner))], expected, "{grant}");
        }
    }

    #[test]
    fn an_inheriting_child_goes_by_its_topmost_parent_alone() {
        let comment = |own: &str, above: &str| {
            [record("comment/1", own, &[]), record("task/1", own, &[]), record("project/1", above, &[])]
        };
        assert_eq!(read(&sam(&[]), &comment("kim", "sam")), "Owner");
        assert_eq!(read(&sam(&["allow read project users/sam"]), &comment("kim", "kim")), "Allowed");
        assert_eq!(read(&sam(&[]), &comment("sam", "kim")), "NoGrant");
        let caller = sam(&["allow read comment users/sam", "allow read task users/sam"]);
        assert_eq!(read(&caller, &comment("kim", "kim")), "NoGrant");
    }

    #[test]
    fn a_child_that_does_not_inherit_has_its_own_owner_and_allows() {
        let note = |own: &str, above: &str| [record("note/1", own, &[]), record("project/1", above, &[])];
        assert_eq!(read(&sam(&[]), &note("sam", "kim")), "Owner");
        assert_eq!(read(&sam(&["allow read note users/sam"]), &note("kim", "kim")), "Allowed");
        assert_eq!(read(&sam(&["allow read project users/sam"]), &note("kim", "sam")), "NoGrant");
    }

    #[test]
    fn not_even_a_superuser_reads_an_orphan_or_an_unknown_or_withheld_resource() {
        assert_eq!(read(&superuser(&[]), &[]), "NoRecord");
        assert_eq!(read(&superuser(&[]), &[record("task/1", "sam", &[])]), "NoRecord");
        assert_eq!(read(&superuser(&[]), &[record("gone/1", "sam", &[]), record("project/1", "sam", &[])]), "NoRecord");
        let mut catalog = catalog();
        catalog.resources.get_mut("project").unwrap().health = Health::Withheld;
        assert_eq!(decide_by(&Rules::new(1, catalog), &superuser(&[]), &project("sam"), Read), "NoRecord");
    }

    /// Tries the filter on an allow and on a deny, both as the caller's grant and as the record's.
    fn assert_filter(filter: &str, allows: bool, denies: bool) {
        let allow = format!("allow read project/1 users/sam {filter}");
        let expected = if allows { "Allowed" } else { "NoGrant" };
        assert_eq!(read(&sam(&[&allow]), &project("kim")), expected, "{allow}");
        assert_eq!(read(&sam(&[]), &[record("project/1", "kim", &[&allow])]), expected, "{allow}");
        let deny = format!("deny read project/1 users/sam {filter}");
        let expected = if denies { "Denied" } else { "Owner" };
        assert_eq!(read(&sam(&[&deny]), &project("sam")), expected, "{deny}");
        assert_eq!(read(&sam(&[]), &[record("project/1", "sam", &[&deny])]), expected, "{deny}");
    }

    #[test]
    fn a_filter_narrows_its_grant() {
        assert_filter("assignee == subject.id", true, true);
        assert_filter("status == 'done'", false, false);
    }

    #[test]
    fn a_filter_with_no_answer_never_allows_and_always_denies() {
        let missing_attribute = "assignee != subject.team";
        let null_attribute = "assignee != subject.email";
        let field_not_in_row = "tenant != 'birch'";
        for filter in [missing_attribute, null_attribute, field_not_in_row, "no_such_column == 1", "status =="] {
            assert_filter(filter, false, true);
        }
    }

    #[test]
    fn a_grants_filter_may_read_a_hidden_column() {
        let mut catalog = catalog();
        for column in &mut catalog.resources.get_mut("project").unwrap().columns {
            column.exposed = false;
        }
        catalog.grants.push(grant("allow read project everyone status == 'open'"));
        assert_eq!(decide_by(&Rules::new(1, catalog), &sam(&[]), &project("kim"), Read), "Allowed");
    }

    #[test]
    fn a_token_needs_a_grant_of_its_own_even_a_superusers() {
        assert_eq!(read(&sam(&["allow read * everyone"]).with_token(), &project("sam")), "TokenLacksGrant");
        assert_eq!(read(&superuser(&[]).with_token(), &project("sam")), "TokenLacksGrant");
        let token = sam(&["allow read project tokens/t"]).with_token();
        assert_eq!(read(&token, &project("sam")), "Owner");
        assert_eq!(write(&token, &project("sam")), "TokenLacksGrant");
        let for_another = [record("project/1", "sam", &["allow read project/1 tokens/other"])];
        assert_eq!(read(&sam(&[]).with_token(), &for_another), "TokenLacksGrant");
    }

    #[test]
    fn a_token_never_exceeds_its_user() {
        assert_eq!(read(&sam(&["allow write * tokens/t"]).with_token(), &project("kim")), "NoGrant");
        let token = sam(&["allow write * tokens/t", "deny read project users/sam"]).with_token();
        assert_eq!(read(&token, &project("sam")), "Denied");
    }

    #[test]
    fn a_deny_binds_a_token_even_a_superusers() {
        let token = superuser(&["allow read * tokens/t", "deny read project tokens/t"]).with_token();
        assert_eq!(read(&token, &project("sam")), "Denied");
    }

    #[test]
    fn a_tokens_allow_may_be_aimed_at_an_inheriting_child_or_at_its_parent() {
        let task = [record("task/1", "kim", &[]), record("project/1", "sam", &[])];
        let for_tasks = sam(&["allow read task tokens/t"]).with_token();
        assert_eq!(read(&for_tasks, &task), "Owner");
        assert_eq!(read(&for_tasks, &task[1..]), "TokenLacksGrant");
        assert_eq!(read(&sam(&["allow read project tokens/t"]).with_token(), &task), "Owner");
    }

    #[test]
    fn a_record_passes_down_what_its_descendants_need() {
        let of = |caller: Principal, owner: &str| inheritance(&rules(), &caller, &project(owner));
        let undenied = Inheritance { is_undenied: true, ..Inheritance::default() };
        assert_eq!(of(sam(&[]), "kim"), undenied);
        assert_eq!(of(sam(&[]), "sam"), Inheritance { is_readable: true, ..undenied });
        let token = sam(&["allow read project tokens/t"]).with_token();
        assert_eq!(of(token, "kim"), Inheritance { has_token_grant: true, ..undenied });
        assert_eq!(of(sam(&["deny read project users/sam"]), "sam"), Inheritance::default());
        assert_eq!(of(sam(&["deny read project tokens/t"]).with_token(), "sam"), Inheritance::default());
    }
}
