//! A record's grant goes or moves only on evidence. Where there can be none, a deny stays and an allow is suspended.

mod directory;
mod limits;
mod log;
mod migrations;
mod suspension;
mod writes;

use nix::sys::signal::Signal;

use crate::support::*;

const NOTES: &str = "create table notes (id int primary key, home text, author text, body text, a int, b int, c int)";
const PARTITIONED_NOTES: &str = "
    create table notes (id int primary key, home text, author text, body text) partition by range (id);
    create table low partition of notes for values from (0) to (2);
    create table high partition of notes for values from (2) to (100)";
const LISTS: &str = "
    create table lists (id int primary key, home text, author text, body text);
    create table items (id int primary key, list_id int, body text)";
const RULES: &str = "
    resources.note = { table = 'notes', plural = 'notes', tenant = 'home', owner = 'author', writable = true }
    resources.list = { table = 'lists', plural = 'lists', tenant = 'home', owner = 'author' }
    resources.item = { table = 'items', plural = 'items', parent = { resource = 'list', column = 'list_id' } }";
const SEED: &str = "
    select rowcast.put_user('t1', name) from unnest('{ann,bob,eve}'::text[]) name;
    select rowcast.put_user('t2', 'kim');
    insert into notes values ('1', 't1', 'ann'), ('2', 't1', 'ann');
    insert into lists values (1, 't1', 'ann'), (2, 't2', 'kim');
    insert into items values (1, 1), (2, 2);
    select rowcast.allow('t1', 'users/eve', 'note');
    select rowcast.allow('t1', 'users/bob', 'note/' || id), rowcast.deny('t1', 'users/eve', 'note/' || id) from notes";

/// Note 1 is replaced by one that bob must not see, and note 2, which eve must not see, becomes note 7.
const REUSE_AND_MOVE: &str = "
    delete from notes where id = 1; insert into notes values (1, 't1', 'ann', 'not for bob');
    update notes set id = 7, body = 'not for eve' where id = 2";

/// In `t1`, ann's notes 1 and 2 are shared with bob, and eve may read any note but those. In `t2`, kim has a list.
struct Site {
    world: World,
    session: Session,
}

impl Site {
    async fn new(notes: &str, settings: &str) -> Self {
        let world = World::new(&format!("{notes}; {LISTS}"), &format!("{RULES}\n{settings}")).await;
        let session = world.session().await;
        session.sql(SEED).await;
        Self { world, session }
    }

    /// Each step is a transaction, or a command if it begins with `rowcast`.
    async fn run(&self, steps: &[&str]) {
        for step in steps {
            match step.strip_prefix("rowcast ") {
                Some(arguments) => drop(self.command(arguments).await.unwrap()),
                None => drop(self.session.sql(step).await),
            }
        }
    }

    /// The gateway finds all the steps waiting at once.
    async fn run_frozen(&self, gateway: &Gateway, steps: &[&str]) {
        gateway.signal(Signal::SIGSTOP);
        // A read of the outbox that is already on its way would take the first step in a batch of its own.
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        self.run(steps).await;
        gateway.signal(Signal::SIGCONT);
    }

    async fn command(&self, arguments: &str) -> Result<String, String> {
        self.world.rowcast(&arguments.split(' ').collect::<Vec<_>>()).await
    }

    /// Waits for two more batches: one that looks at the tables, and one that acts on what it found.
    async fn settle(&self) {
        for _ in 0..2 {
            self.session.sql("select rowcast.put_user('elsewhere', gen_random_uuid()::text)").await;
            let is_read = async || self.session.sql("select waiting from rowcast.backlog()").await == "0";
            eventually("the outbox is read", is_read).await;
        }
    }

    /// The records of bob's allows and of eve's denies, such as `allow 1? 2, deny 1 2`. A `?` marks a suspended one.
    async fn stored(&self) -> String {
        let of = |subject: &str| {
            format!(
                "(select string_agg(record || case when is_suspended then '?' else '' end, ' ' order by record)
                  from rowcast.live_grants where subject = '{subject}' and record is not null)"
            )
        };
        let (allows, denies) = (of("users/bob"), of("users/eve"));
        self.session
            .sql(&format!("select concat_ws(' ', 'allow', {allows}) || concat_ws(' ', ', deny', {denies})"))
            .await
    }

    /// The grants are these, and requests are answered by them, even before the sequencer is waited for.
    async fn assert_grants(&self, gateway: &Gateway, expected: &str, context: &str) {
        let (allows, denies) = expected.split_once(',').unwrap();
        let names = |records: &str, id: &str| records.split(' ').any(|record| record == id);
        let notes = self.session.attempt("select * from notes order by 1 limit 4").await.unwrap();
        for note in notes {
            let (id, is_theirs) = (&note[0], note[1] == "t1");
            for (user, may) in [("bob", names(allows, id)), ("eve", !names(denies, id))] {
                let status = status(gateway, user, &format!("notes/{id}")).await;
                assert_eq!(status, if may && is_theirs { 200 } else { 404 }, "{user} on {id}: {context}");
            }
        }
        self.settle().await;
        assert_eq!(self.stored().await, expected, "{context}");
    }

    /// What the user's stream hears. None of it may say `not for` them.
    async fn heard(&self, stream: &mut Stream, user: &str) -> Vec<String> {
        let tenant = if user == "kim" { "t2" } else { "t1" };
        let events = stream.drain(&self.world, tenant).await;
        assert!(events.iter().all(|event| !event.raw.contains(&format!("not for {user}"))), "{events:?}");
        summary(&events)
    }
}

/// The first answer, but for those given while the gateway has yet to see that `migrate` has mended a table.
async fn status(gateway: &Gateway, user: &str, path: &str) -> u16 {
    let mut status = 0;
    let is_served = async || {
        let reply = gateway.get(&format!("/api/aep/{path}"), &jwt("t1", user)).await;
        status = reply.status;
        reply.outcome() != "503 resource_withheld"
    };
    eventually("the resource is served", is_served).await;
    status
}

async fn listen(gateway: &Gateway, user: &str) -> Stream {
    gateway.stream(&jwt(if user == "kim" { "t2" } else { "t1" }, user), "").await
}

/// Tells each story twice: beside a gateway, and before any has run.
async fn assert_stories(notes: &str, settings: &str, stories: &[(&[&str], &str)]) {
    for (steps, expected) in stories {
        let beside = async {
            let site = Site::new(notes, settings).await;
            let gateway = site.world.serve().await;
            let (mut bob, mut eve) = (listen(&gateway, "bob").await, listen(&gateway, "eve").await);
            site.run(steps).await;
            site.assert_grants(&gateway, expected, &format!("beside a gateway, {steps:?}")).await;
            site.heard(&mut bob, "bob").await;
            site.heard(&mut eve, "eve").await;
        };
        let before = async {
            let site = Site::new(notes, settings).await;
            site.run(steps).await;
            let gateway = Gateway::start(site.world.command(&["serve"])).await;
            site.settle().await;
            site.assert_grants(&gateway, expected, &format!("before any gateway, {steps:?}")).await;
        };
        tokio::join!(beside, before);
    }
}
