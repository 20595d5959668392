//! Under tiny limits and every kind of fault, nothing is leaked, nothing is missed in silence, and grants stay right.

use std::collections::BTreeSet;

use rand::seq::SliceRandom;

use super::checks::{Transaction, check_events, check_stored_grants};
use super::dealer::Dealer;
use super::faults::{Fault, TINY_LIMITS};
use super::model::{Caller, STRANGER};
use super::replica::{ONE_PAGE, Replica};
use super::seeds;
use super::stage::{Setup, Stage, TINY_BATCHES, head};
use crate::support::*;

#[tokio::test]
async fn no_fault_leaks_an_event_hides_a_gap_or_misplaces_a_grant() {
    for seed in seeds() {
        // Whole backlogs matter too: in those, one transaction's fault meets the events and grants of the others.
        let settings = format!("{TINY_LIMITS}{}", if seed % 2 == 1 { "" } else { TINY_BATCHES });
        let setup = Setup { is_partitioned: seed % 3 == 0, settings: &settings, ..Setup::default() };
        let mut run = Run::new(seed, setup).await;
        let faults = Fault::possible(setup.is_partitioned, run.dealer.stage.version);
        run.round(None).await;
        let mut deck = faults.clone();
        deck.shuffle(&mut run.dealer.stage.author.random);
        for fault in deck {
            run.deal(fault).await;
        }
        // Chance may have kept a fault from having its effect.
        for fault in faults {
            for _ in 0..30 {
                if !run.felt.contains(&fault) {
                    run.deal(fault).await;
                }
            }
            assert!(run.felt.contains(&fault), "seed {seed} never dealt {fault:?} to any effect");
        }
        assert!(run.events > 100, "seed {seed} exercised only {} events", run.events);
    }
}

struct Run {
    seed: u64,
    dealer: Dealer,
    clients: Vec<(Caller, Replica)>,
    rounds: usize,
    events: usize,
    /// The faults that were seen to reach the path that they are meant for.
    felt: BTreeSet<Fault>,
}

/// What became of one client in one round.
struct Outcome {
    was_reset: bool,
    was_refused: bool,
    events: usize,
}

impl Run {
    async fn new(seed: u64, setup: Setup<'_>) -> Self {
        let dealer = Dealer::new(Stage::new(2000 + seed, setup).await).await;
        dealer.stage.world.settle().await;
        let stranger = (Caller { tenant: STRANGER, user: "a", token: None, side_effects: true }, jwt(STRANGER, "a"));
        // Every reset makes every client list again, so the quieter tenant has only one.
        let is_chosen = |caller: &Caller| match (caller.tenant, caller.user, &caller.token) {
            ("north", "a", _) => true,
            ("north", _, None) | (_, "b", None) => caller.side_effects,
            _ => false,
        };
        let cast = dealer.stage.cast.iter().filter(|(caller, _)| is_chosen(caller));
        let mut clients = Vec::new();
        for (caller, token) in cast.chain([&stranger]) {
            clients.push((
                caller.clone(),
                Replica::open(&dealer.stage.gateway, token, caller.side_effects, ONE_PAGE).await,
            ));
        }
        Self { seed, dealer, clients, rounds: 0, events: 0, felt: BTreeSet::new() }
    }

    /// The fault's round, and a calm one after it.
    async fn deal(&mut self, fault: Fault) {
        let logged = self.dealer.stage.gateway.log().len();
        let outcomes = self.round(Some(fault)).await;
        self.round(None).await;
        let log = self.dealer.stage.gateway.log();
        let has_resumed = fault != Fault::DisabledTriggers || self.dealer.story.contains("rowcast.resume");
        if has_resumed && was_felt(fault, &outcomes, log.get(logged..).unwrap_or_default()) {
            self.felt.insert(fault);
        }
    }

    async fn round(&mut self, fault: Option<Fault>) -> Vec<Outcome> {
        self.rounds += 1;
        self.dealer.play(fault).await;
        let dealer = &self.dealer;
        let context = format!("{}\nseed {}, round {}, {fault:?}", dealer.story, self.seed, self.rounds);
        check_stored_grants(&dealer.session, &dealer.stage.author.state, false, &context).await;

        let mut outcomes = Vec::new();
        for (caller, replica) in &mut self.clients {
            outcomes.push(check_client(dealer, fault, caller, replica, &context).await);
        }
        self.events += outcomes.iter().map(|outcome| outcome.events).sum::<usize>();
        outcomes
    }
}

async fn check_client(
    dealer: &Dealer,
    fault: Option<Fault>,
    caller: &Caller,
    replica: &mut Replica,
    context: &str,
) -> Outcome {
    let Stage { gateway, author, .. } = &dealer.stage;
    let was_refused = fault == Some(Fault::Restart) && !replica.reconnect(gateway).await;
    let heard = replica.follow(gateway, head(&dealer.session, caller.tenant).await).await;
    let context = format!("{context}\n{caller:?} heard {:?}", summary(&heard));
    if was_refused {
        assert!(may_have_changed_access(dealer), "{context}\nits cursor was refused for no cause");
    }
    let reset = heard.iter().find(|event| event.name == "stream.reset");
    if let Some(reset) = reset {
        let cause = fault.and_then(|fault| fault.reset_in(caller.tenant));
        assert_eq!(reset.data["reason"].as_str(), cause, "{context}\nthe reset has no cause");
    }
    let mut missed = check_events(&heard, &dealer.transactions, caller, &context);
    // A parent whose key turns up among another tenant's bulk rows counts as deleted, not moved, so the deletes of
    // its children are side effects.
    if !caller.side_effects && fault.and_then(Fault::reset) == Some("bulk_change") {
        missed.retain(|event| !is_side_effect(event, &heard));
    }
    assert!(missed.is_empty() || reset.is_some() || was_refused, "{context}\nit missed {missed:?}");
    if caller.side_effects {
        assert_eq!(replica.records, author.state.view(caller), "{context}\nits replica is wrong");
    }
    let events = heard.iter().filter(|event| event.name.starts_with("resource.")).count();
    Outcome { was_reset: reset.is_some(), was_refused, events }
}

/// Whether it is a delete, and the delete of its parent was heard.
fn is_side_effect(missed: &str, heard: &[Event]) -> bool {
    let of_parent = missed.rsplitn(3, '/').nth(2);
    missed.starts_with("deleted ") && heard.iter().any(|event| Some(event.summary().as_str()) == of_parent)
}

/// A grant that was made and revoked in one transaction shows in no state, only in the SQL.
fn may_have_changed_access(dealer: &Dealer) -> bool {
    let moved_grants = |transaction: &Transaction| transaction.before.grants != transaction.after.grants;
    dealer.transactions.iter().any(moved_grants) || dealer.story.replace("rowcast.act_as", "").contains("rowcast.")
}

fn was_felt(fault: Fault, outcomes: &[Outcome], log: &str) -> bool {
    let is_logged = match fault {
        Fault::TooManyBytes | Fault::TooManyVersions => log.contains("too large to hold"),
        Fault::FailedBatch => log.contains("a batch failed"),
        Fault::AbandonedBatch => log.contains("a batch keeps failing"),
        _ => true,
    };
    let shows = |outcome: &Outcome| match fault.reset() {
        Some(_) => outcome.was_reset,
        None => outcome.events > 0 && !outcome.was_refused,
    };
    // Only too many parents reset the stranger, who is the last client, with a `bulk_change`.
    let witnesses = if fault == Fault::TooManyParents { &outcomes[outcomes.len() - 1..] } else { outcomes };
    is_logged && witnesses.iter().any(shows)
}
