//! What `[directory]` costs as the number of tenants grows.

use std::time::Instant;

use rowcast::db::Cluster;

use crate::report;
use crate::site::{NOTES, SCHEMA};
use crate::support::*;

pub async fn directory(cluster: &Cluster) {
    let mut first = None;
    for (tenants, watch, title) in [
        (10, ", tenant = 'tenant'", "A change to the directory, among 10 tenants"),
        (10_000, ", tenant = 'tenant'", "Among 10,000 tenants of 5 users"),
        (10_000, "", "The same where `watch` names no tenant"),
    ] {
        let people = format!(
            "create table people (id int primary key, tenant int, is_admin boolean); create index on people (tenant);
             insert into people select n, n % {tenants}, false from generate_series(0, {tenants} * 5 - 1) n; analyze"
        );
        let rules = format!(
            "{NOTES}[directory]\nusers = 'select tenant, id, is_admin as superuser from people'\nwatch = [{{ table = 'people'{watch} }}]"
        );
        let world = World::on(cluster, &format!("{SCHEMA}; {people}"), &rules).await;
        let (gateway, session) = (world.serve().await, world.session().await);
        let (mut stream, mut times) = (gateway.stream(&jwt("0", "0"), "").await, Vec::new());
        for _ in 0..21 {
            let started = Instant::now();
            session.sql("update people set is_admin = not is_admin where id = 0").await;
            assert_eq!(stream.next().await.name, "access.changed");
            times.push(started.elapsed().as_secs_f64() * 1000.0);
        }
        let median = *times.select_nth_unstable_by(10, f64::total_cmp).1;
        report(title, format!("heard in {median:.1} ms, {:.2}x", median / *first.get_or_insert(median)));
    }
}
