//! The other ways to stream, each against the plain record feed.

use std::time::Instant;

use rowcast::db::Cluster;

use crate::audience::{Audience, Source};
use crate::fanout::STEADY_RATE;
use crate::load::{Load, WRITERS};
use crate::report;
use crate::site::{BODY, FOR_EVERYONE, NOTES, SCHEMA, Site, load};

const STREAMS: u64 = 1000;
const TENANTS: u64 = 200;

pub async fn streams(cluster: &Cluster) {
    let mut baseline = None;
    let mut measure = async |title: &str, site: &Site, load: &mut Load, audience: Audience, rate: f64| {
        let (cost, p99) = site.cost(load, &audience, rate).await;
        report(
            title,
            format!("{cost:.0} µs of CPU a write, {:.2}x; p99 {p99:.0} ms", cost / *baseline.get_or_insert(cost)),
        );
    };
    let named = "[[resources.note.events]]\nname = 'note.created'\non = 'created'\ndata = { stamp = 'stamp' }\n";
    let site = Site::new(cluster, SCHEMA, &format!("{NOTES}{named}{FOR_EVERYONE}"), STREAMS, TENANTS).await;
    let mut inserts = site.inserts().await;
    for (title, path) in
        [("200 tenants of 5 streams, 2,000 writes/s", "/api/events"), ("The same on the thin feed", "/v1/events")]
    {
        measure(title, &site, &mut inserts, site.audience(TENANTS, path).await, STEADY_RATE).await;
    }
    let mint = "select secret from rowcast.users u, rowcast.create_token(tenant, u.id, 'bench') order by u.id::int";
    let secrets = site.world.session().await.attempt(mint).await.unwrap();
    site.world.sql("select rowcast.allow(tenant, 'tokens/' || id, '*') from rowcast.tokens").await;
    let with_tokens = Audience::gather(STREAMS, TENANTS, async |seat| {
        Source::request(site.gateway.port(), "/api/events", &secrets[seat as usize][0]).await
    });
    measure("With personal access tokens", &site, &mut inserts, with_tokens.await, STEADY_RATE).await;

    let mut large = load(&site.world, &site.insert().replace(BODY, "repeat(md5($2), 3200)"), WRITERS).await;
    large.next = inserts.next;
    measure("Rows of 100 KB, 200 writes/s", &site, &mut large, site.audience(TENANTS, "/api/events").await, 200.0)
        .await;
    drop((site, inserts, large));

    let (folder, pair) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    std::fs::write(folder.path().join("site.pem"), pair.cert.pem() + &pair.signing_key.serialize_pem()).unwrap();
    let tls = format!("server.tls_cert = {0:?}\nserver.tls_key = {0:?}\n", folder.path().join("site.pem"));
    let site = Site::new(cluster, SCHEMA, &format!("{tls}{NOTES}{FOR_EVERYONE}"), STREAMS, TENANTS).await;
    let mut inserts = site.inserts().await;
    for (title, is_http2) in [("Over HTTPS", false), ("Over HTTP/2", true)] {
        let connect = async |seat: u64| {
            let client = reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([reqwest::Certificate::from_der(pair.cert.der()).unwrap()]);
            let client = if is_http2 { client } else { client.http1_only() }.build().unwrap();
            Source::Response(
                client
                    .get(format!("{}/api/events", site.gateway.url))
                    .bearer_auth(site.token(seat))
                    .send()
                    .await
                    .unwrap(),
            )
        };
        measure(title, &site, &mut inserts, Audience::gather(STREAMS, TENANTS, connect).await, STEADY_RATE).await;
    }
    drop((site, inserts));

    let (mut schema, mut rules) =
        (format!("{SCHEMA}; insert into notes select n, n from generate_series(0, {TENANTS} - 1) n"), NOTES.to_owned());
    for depth in 1..=5 {
        let parent = if depth == 1 { "note".into() } else { format!("level{}", depth - 1) };
        schema += &format!("; create table level{depth}s (id bigint primary key, parent bigint references {parent}s, stamp text, body text);
            insert into level{depth}s select id, id from notes");
        rules += &format!(
            "[resources.level{depth}]\ntable = 'level{depth}s'\nplural = 'levels'\nparent = {{ resource = '{parent}', column = 'parent' }}\n"
        );
    }
    let site = Site::new(cluster, &schema, &(rules + FOR_EVERYONE), STREAMS, TENANTS).await;
    let mut inserts = load(
        &site.world,
        &format!("insert into level5s values ($1::int8 + {TENANTS}, $1 % {TENANTS}, $2, {BODY})"),
        WRITERS,
    )
    .await;
    measure(
        "Under five levels of parents",
        &site,
        &mut inserts,
        site.audience(TENANTS, "/api/events").await,
        STEADY_RATE,
    )
    .await;
}

pub async fn revocation(cluster: &Cluster) {
    let site = Site::new(cluster, SCHEMA, NOTES, 5000, 1).await;
    let (_audience, session) = (site.audience(1, "/api/events").await, site.world.session().await);
    let mut stream = site.gateway.stream(&site.token(7), "").await;
    for (subject, whom) in [("users/7", "one user's"), ("everyone", "everyone's")] {
        let started = Instant::now();
        for _ in 0..20 {
            for sql in [
                &format!("select rowcast.allow('0', '{subject}', 'note')"),
                "select rowcast.revoke(id) from rowcast.grants",
            ] {
                session.sql(sql).await;
                assert_eq!(stream.next().await.name, "access.changed");
            }
        }
        report(
            &format!("Changing {whom} access, among 5,000 streams"),
            format!("heard in {:.1} ms", started.elapsed().as_secs_f64() * 25.0),
        );
    }
}
