//! Get, list and write, on a small collection and on one of a million rows.

use std::time::Instant;

use rowcast::db::Cluster;

use crate::report;
use crate::site::{BODY, NOTES, SCHEMA, Site};
use crate::support::*;

/// The median of many requests, in milliseconds.
async fn time(mut request: impl AsyncFnMut(usize)) -> f64 {
    let mut times = Vec::new();
    for round in 0..201 {
        let started = Instant::now();
        request(round).await;
        times.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    *times.select_nth_unstable_by(100, f64::total_cmp).1
}

pub async fn requests(cluster: &Cluster) {
    for rows in [1000, 1_000_000] {
        let schema = format!(
            "{SCHEMA}; insert into notes select n, '0', case when n % ({rows} / 10) = 0 then '1' else 'x' end, null, '', {BODY} from generate_series(1, {rows}) n;
             create index on notes (tenant, id); create index on notes (owner, id); analyze"
        );
        let site = Site::new(cluster, &schema, NOTES, 3, 1).await;
        site.world.sql("select rowcast.allow('0', 'users/0', '*', 'write'); select rowcast.allow('0', 'users/2', 'note/' || id) from notes where owner = '1'").await;
        let (gateway, everything) = (&site.gateway, site.token(0));
        let list = async |token: &str, query: &str, count: usize| {
            let page = gateway.get(&format!("/api/aep/notes?{query}"), token).await.json;
            assert_eq!(page["results"].as_array().unwrap().len(), count);
            page["next_page_token"].as_str().unwrap().to_owned()
        };
        let (mut last, mut left) = (String::new(), rows - 10);
        while left > 0 {
            last =
                list(&everything, &format!("max_page_size={}&page_token={last}", left.min(1000)), left.min(1000)).await;
            left -= left.min(1000);
        }
        let page = async |seat: u64, page_token: &str| {
            let (token, query) = (site.token(seat), format!("max_page_size=10&page_token={page_token}"));
            time(async |_| drop(list(&token, &query, 10).await)).await
        };
        let (first, last, owned, shared) =
            (page(0, "").await, page(0, &last).await, page(1, "").await, page(2, "").await);
        let path = |round: usize| format!("/api/aep/notes/{}", 1 + round * 4999 % rows);
        let get = time(async |round| assert_eq!(gateway.get(&path(round), &everything).await.status, 200)).await;
        let patch = time(async |round| {
            assert_eq!(gateway.send("PATCH", &path(round), &everything, json!({"stamp": "x"})).await.status, 200)
        })
        .await;
        let post = time(async |round| {
            assert_eq!(
                gateway.send("POST", "/api/aep/notes", &everything, json!({"id": -(round as i64)})).await.status,
                201
            )
        })
        .await;
        let full = time(async |_| drop(list(&everything, "max_page_size=100", 100).await)).await;
        report(
            &format!("Requests on {rows} rows"),
            format!("get {get:.2} ms, update {patch:.2} ms, create {post:.2} ms, a page of 100 {full:.2} ms"),
        );
        let ratios = [last, owned, shared].map(|time| time / first);
        report(
            &format!("Pages of 10, on {rows} rows"),
            format!(
                "first {first:.2} ms; last {:.2}x; an owner's ten {:.2}x; ten by record grants {:.2}x",
                ratios[0], ratios[1], ratios[2]
            ),
        );
    }
}
