//! Plays a round: one fault, among ordinary transactions.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::author::Author;
use super::checks::Transaction;
use super::faults::Fault;
use super::model::STRANGER;
use super::schema::table;
use super::stage::{Stage, settle};
use crate::support::*;

/// Batches that read anything fail for as long as this sequence takes to count down to zero.
const FAILING_BATCHES: &str = "
    create sequence failures increment -1 minvalue -1000000000 maxvalue 10 start 0;
    create function fail_batch() returns trigger language plpgsql as $$
    begin
        if new.last_id <= (select max(last_id) from rowcast.batches) then return new; end if;
        if nextval('public.failures') > 0 then raise 'this batch is meant to fail'; end if;
        return new;
    end $$;
    create trigger fail before insert on rowcast.batches for each row execute function fail_batch()";

/// Long enough for the sequencer to take its snapshot and begin to wait for a lock.
const LOCK_TIME: Duration = Duration::from_millis(60);

pub struct Dealer {
    pub stage: Stage,
    pub session: Session,
    /// Of this round.
    pub transactions: Vec<Transaction>,
    /// All that this round did, for a failure to show.
    pub story: String,
    /// By depth, whether `name` is a `bigint` now.
    is_widened: [bool; 3],
}

impl Dealer {
    pub async fn new(stage: Stage) -> Self {
        let session = stage.world.session().await;
        session.sql(&format!("{FAILING_BATCHES}; select rowcast.put_user('{STRANGER}', 'a')")).await;
        Self { stage, session, transactions: Vec::new(), story: String::new(), is_widened: [false; 3] }
    }

    /// Returns once the whole round is in the log. One with no fault makes the records and grants ready for the next.
    pub async fn play(&mut self, fault: Option<Fault>) {
        self.transactions.clear();
        self.story.clear();
        // A frozen gateway finds the whole round as a backlog.
        if fault.is_some_and(|fault| fault != Fault::Restart) && self.stage.author.pick([true, false]) {
            self.story += "-- the gateway is frozen\n";
            self.stage.gateway.signal(Signal::SIGSTOP);
        }
        match fault {
            Some(fault) => self.deal(fault).await,
            None => {
                self.commit(Author::review_grants).await;
                self.commit(Author::replenish).await;
            }
        }
        self.stage.gateway.signal(Signal::SIGCONT);
        self.settle().await;
    }

    async fn deal(&mut self, fault: Fault) {
        let (depth, parent) = (self.stage.author.pick(0..3), self.stage.author.pick(0..2));
        match fault {
            Fault::Bulk => self.large_transaction(depth, 26, 0, 0).await,
            Fault::SpreadBulk => self.large_transaction(parent, 2, 13, 0).await,
            Fault::TooManyBytes => self.large_transaction(parent, 3, 0, 15_000).await,
            Fault::TooManyVersions => self.large_transaction(parent, 4, 16, 0).await,
            Fault::TooManyParents => self.large_transaction(parent, 26, 1, 0).await,
            Fault::FailedBatch => self.fail_batch(2).await,
            Fault::AbandonedBatch => self.fail_batch(3).await,
            Fault::Merge => self.commit(|author| author.until_possible(|author| author.merge(depth))).await,
            Fault::KeyChanges => self.commit(|author| author.until_possible(|author| author.change_keys(depth))).await,
            Fault::StrangersGrant => {
                for depth in [2, 1, 0, 0] {
                    let Some(key) = self.stage.author.existing(depth) else { continue };
                    self.commit(|author| author.strangers_grant(key)).await;
                    self.commit(|author| author.displace(key)).await;
                }
            }
            Fault::ChangedType | Fault::VolatileDefault | Fault::VacuumFull => {
                self.ordinary_transactions().await;
                let rewrite = self.exclusive_statement(fault, depth);
                self.run(&rewrite).await;
            }
            Fault::OpenChangedType | Fault::OpenVolatileDefault | Fault::HeldLock => {
                let statement = self.exclusive_statement(fault, parent);
                self.write_beside(&statement, parent).await;
            }
            Fault::Truncate => {
                self.ordinary_transactions().await;
                self.commit(|author| author.statements() + &author.truncate(depth) + &author.replenish()).await;
            }
            // The next two leave grants without records, which must be reviewed before anything else is written.
            Fault::TruncatedPartition => return self.commit_as_it_is(Author::truncate_partition).await,
            Fault::DisabledTriggers => return self.write_unseen(depth).await,
            Fault::Restart => return self.restart().await,
        }
        self.ordinary_transactions().await;
    }

    async fn ordinary_transactions(&mut self) {
        for _ in 0..self.stage.author.pick(1..5) {
            self.commit(Author::statements).await;
        }
    }

    /// Records with grants go and move on both sides of the filler, which a later transaction deletes. The large
    /// transaction also changes the list by which the tenant of the one before it must be found.
    async fn large_transaction(&mut self, depth: usize, count: u32, children: u32, padding: usize) {
        self.ordinary_transactions().await;
        self.commit(Author::replenish).await;
        let child = self.stage.author.pick(1..3);
        let child = self.stage.author.granted(child).unwrap();
        let list = self.stage.author.state.lineage(child)[child.0];
        self.commit(|author| author.displace(child)).await;
        self.commit(|author| {
            let first = author.displace_any() + &author.replenish();
            let filler = author.until_possible(|author| author.fill(depth, count, children, padding));
            let handover = author.hand_over(list).unwrap_or_default();
            let moves: String = (0..3).filter_map(|depth| Some(author.update(depth)? + ";\n")).collect();
            first + &filler + &handover + &moves + &author.displace_any()
        })
        .await;
        self.commit(Author::delete_filler).await;
    }

    async fn fail_batch(&mut self, times: u32) {
        self.run(&format!("select setval('failures', {times}, false)")).await;
        self.commit(|author| author.displace_any() + &author.displace_any() + &author.replenish()).await;
    }

    /// The statement by which the fault takes a table's strongest lock.
    fn exclusive_statement(&mut self, fault: Fault, depth: usize) -> String {
        let table = table(depth);
        match fault {
            Fault::ChangedType | Fault::OpenChangedType => {
                self.is_widened[depth] ^= true;
                format!("alter table {table} alter name type {}", if self.is_widened[depth] { "bigint" } else { "int" })
            }
            Fault::VolatileDefault | Fault::OpenVolatileDefault => {
                // The column goes again, or the next `migrate` would have it sent.
                format!("alter table {table} add uid uuid default gen_random_uuid(); alter table {table} drop uid")
            }
            Fault::VacuumFull => format!("vacuum full {table}"),
            _ => format!("lock table {table}"),
        }
    }

    /// Leaves the statement's transaction open while the table's descendants are written.
    async fn write_beside(&mut self, statement: &str, depth: usize) {
        let other = self.stage.world.session().await;
        self.story += &format!("-- another session: begin; {statement}\n");
        other.sql(&format!("begin; {statement}")).await;
        for _ in 0..4 {
            let below = self.stage.author.pick(depth + 1..3);
            self.commit(|author| author.until_possible(|author| author.edit(below))).await;
        }
        self.stage.gateway.signal(Signal::SIGCONT);
        tokio::time::sleep(LOCK_TIME).await;
        self.story += "-- another session: commit\n";
        other.sql("commit").await;
    }

    async fn write_unseen(&mut self, depth: usize) {
        // A partition has row triggers of its own.
        let partitions = format!("select string_agg(relid::text, ' ') from pg_partition_tree('{}')", table(depth));
        let tables = format!("{} {}", table(depth), self.session.sql(&partitions).await);
        let disable = tables.split_whitespace().map(|table| format!("alter table {table} disable trigger user;"));
        self.run(&disable.collect::<String>()).await;
        self.stage.author.state.doubt(|key| key.0 == depth);
        for _ in 0..self.stage.author.pick(1..3) {
            self.commit_as_it_is(|author| author.displace_unseen(depth)).await;
        }
        self.stage.gateway.signal(Signal::SIGCONT);
        self.story += "-- migrate\n";
        self.stage.world.rowcast(&["migrate"]).await.unwrap();
    }

    /// The edits change nobody's grants, so they give no cause to refuse a cursor.
    async fn restart(&mut self) {
        let signal = self.stage.author.pick([Signal::SIGTERM, Signal::SIGKILL]);
        self.story += &format!("-- the gateway gets {signal}\n");
        self.stage.gateway.stop(signal).await;
        for depth in [2, 1, 0, 2, 1, 0] {
            self.commit(|author| author.until_possible(|author| author.edit(depth))).await;
        }
        if self.stage.author.pick([true, false]) {
            self.ordinary_transactions().await;
        }
        self.stage.gateway = self.stage.world.serve().await;
    }

    async fn commit(&mut self, write: impl FnOnce(&mut Author) -> String) {
        let before = self.stage.author.state.clone();
        self.commit_as_it_is(|author| write(author) + &author.conclude(&before)).await;
    }

    async fn commit_as_it_is(&mut self, write: impl FnOnce(&mut Author) -> String) {
        let (before, sql) = (self.stage.author.state.clone(), write(&mut self.stage.author));
        if !sql.is_empty() {
            let origin = format!("t{}", self.transactions.len());
            self.run(&format!("select rowcast.act_as(null, '{origin}');\n{sql}")).await;
            self.transactions.push(Transaction { origin, before, after: self.stage.author.state.clone() });
        }
    }

    async fn run(&mut self, sql: &str) {
        self.story += &format!("{sql}\n");
        self.session.sql(sql).await;
    }

    /// An altered table wakes no sequencer, so this writes something that does, and that no client hears.
    async fn settle(&self) {
        self.session.sql("select rowcast.put_user('nobody', 'nobody', gen_random_uuid()::text)").await;
        settle(&self.session).await;
    }
}
