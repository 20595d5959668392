//! What capture costs one writer, for small, bulk and wide writes, against the same table with no trigger.

use std::time::Instant;

use rowcast::db::Cluster;

use crate::report;
use crate::support::*;

const ROUNDS: usize = 7;
const COLUMNS: &str = "id bigint primary key, tenant text, owner text, count int, created_at timestamptz, body text";
const RULES: &str = "
    resources.note = { table = 'notes', plural = 'notes', tenant = 'tenant', owner = 'owner' }
    resources.part = { table = 'parts', plural = 'parts', tenant = 'tenant', owner = 'owner' }
    resources.file = { table = 'files', plural = 'files', tenant = 'tenant', columns = ['id', 'count'] }";

fn schema() -> String {
    format!(
        "create table notes ({COLUMNS});
         create table parts ({COLUMNS}) partition by hash (id);
         create table parts_0 partition of parts for values with (modulus 2, remainder 0);
         create table parts_1 partition of parts for values with (modulus 2, remainder 1);
         create table files (id bigint primary key, tenant text, count int, content bytea);
         insert into files select 1, 't', 0, string_agg(sha256(n::text::bytea), '') from generate_series(1, 32768) n;
         insert into files values (2, 't', 0, null)"
    )
}

fn insert(table: &str) -> String {
    format!(
        "insert into {table} select n, n % 1000, 'sam', 0, now(), 'Oat milk ' || md5(n::text) from generate_series(1, 100000) n"
    )
}

/// In the server, so that no round trip hides the cost, and without waiting for the disk.
fn one_by_one(statement: &str) -> String {
    format!(
        "do $$ begin for n in 1 .. 5000 loop set local synchronous_commit = off; {statement}; commit; end loop; end $$"
    )
}

/// In order, since each works on the rows that those before it left.
fn workloads() -> Vec<(&'static str, String)> {
    vec![
        ("One insert of 100,000 rows", insert("notes")),
        ("One update of them", "update notes set count = count + 1".into()),
        ("One delete of them", "delete from notes".into()),
        ("The insert into a partitioned table", insert("parts")),
        ("The update there", "update parts set count = count + 1".into()),
        ("One-row inserts", one_by_one("insert into notes values (n, n % 1000, 'sam', 0, now(), 'Oat milk')")),
        ("One-row updates", one_by_one("update notes set count = count + 1 where id = n")),
        ("Updates of a counter beside a null", one_by_one("update files set count = count + 1 where id = 2")),
        ("The same beside 1 MB that is not sent", one_by_one("update files set count = count + 1 where id = 1")),
    ]
}

/// Seconds, and bytes of WAL.
async fn measure(session: &Session, sql: &str) -> (f64, f64) {
    let lsn = session.sql("select pg_current_wal_insert_lsn()").await;
    let started = Instant::now();
    session.sql(sql).await;
    let seconds = started.elapsed().as_secs_f64();
    (seconds, session.sql(&format!("select pg_current_wal_insert_lsn() - '{lsn}'")).await.parse().unwrap())
}

/// Such as `1.50x (1.41 to 1.62)`.
pub fn median_and_range(mut ratios: Vec<f64>) -> String {
    ratios.sort_by(f64::total_cmp);
    format!("{:.2}x ({:.2} to {:.2})", ratios[ratios.len() / 2], ratios[0], ratios[ratios.len() - 1])
}

pub async fn capture(cluster: &Cluster) {
    let worlds = [World::bare(cluster, &schema()).await, World::on(cluster, &schema(), RULES).await];
    let (bare, watched) = (worlds[0].session().await, worlds[1].session().await);
    let workloads = workloads();
    let mut ratios = vec![(Vec::new(), Vec::new()); workloads.len()];
    for _ in 0..ROUNDS {
        bare.sql("truncate notes, parts").await;
        watched.sql("truncate notes, parts").await;
        watched.sql("truncate rowcast.outbox, rowcast.change_marks").await;
        for ((_, sql), (times, wal)) in workloads.iter().zip(&mut ratios) {
            let (without, with) = (measure(&bare, sql).await, measure(&watched, sql).await);
            times.push(with.0 / without.0);
            wal.push(with.1 / without.1);
        }
    }
    for ((title, _), (times, wal)) in workloads.iter().zip(ratios) {
        report(title, format!("time {}; WAL {}", median_and_range(times), median_and_range(wal)));
    }
}
