//! HTTPS and HTTP/2, and TLS to PostgreSQL.

use std::path::Path;

use rowcast::db::Cluster;

use super::*;
use crate::support::*;

/// Writes `NAME.crt` and `NAME.key` for `localhost`, and returns the PEM of the authority that signed them.
fn certify(folder: &Path, name: &str) -> String {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
    let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf = rcgen::CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &authority).unwrap();
    std::fs::write(folder.join(format!("{name}.crt")), leaf.pem()).unwrap();
    std::fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    authority.pem()
}

#[tokio::test]
async fn curl_streams_over_both_versions_while_the_certificate_is_replaced() {
    let world = World::household("server.tls_cert = 'site.crt'\nserver.tls_key = 'site.key'").await;
    let (folder, token) = (world.folder.path(), jwt("maple", "alex"));
    std::fs::write(folder.join("old.pem"), certify(folder, "site")).unwrap();
    let gateway = world.serve().await;
    let curl = |authority: &str, path: &str| {
        let mut command = Command::new("curl");
        command.current_dir(folder).args(["-siN", "--noproxy", "*", "--cacert", authority, "--oauth2-bearer", &token]);
        command.arg(format!("https://localhost:{}{path}", gateway.port()));
        command
    };
    let mut clients = Vec::new();
    for (option, status) in [("--http1.1", "HTTP/1.1 200 OK"), ("--http2", "HTTP/2 200")] {
        let mut client = Program::start(curl("old.pem", "/api/events").arg(option));
        assert_eq!(client.line_with("HTTP/").await, status);
        client.line_with("stream.ready").await;
        clients.push(client);
    }
    std::fs::write(folder.join("new.pem"), certify(folder, "site")).unwrap();
    eventually("the new certificate is served", async || {
        curl("new.pem", MILK).output().await.unwrap().status.success()
    })
    .await;
    assert!(!curl("old.pem", MILK).output().await.unwrap().status.success());
    world.sql("update groceries set name = 'Cream' where id = 1").await;
    for mut client in clients {
        client.line_with("Cream").await;
    }
}

#[tokio::test]
async fn database_urls_work_as_pasted_and_verify_what_they_promise() {
    let cluster = Cluster::start("fsync = off").unwrap();
    let world = World::bare(&cluster, "").await;
    let folder = world.folder.path();
    std::fs::write(folder.join("stranger.pem"), certify(folder, "unused")).unwrap();
    let connects = async |host: &str, query: &str| {
        world.configure(&format!("database.url = '{}?{query}'", world.url.replace("127.0.0.1", host)));
        world.rowcast(&["migrate"]).await.is_ok()
    };
    assert!(!connects("localhost", "sslmode=require").await, "the server has no TLS yet");

    let data = cluster.folder().join("data");
    std::fs::write(folder.join("root.pem"), certify(&data, "server")).unwrap();
    let owner = std::os::unix::fs::MetadataExt::uid(&data.metadata().unwrap());
    std::os::unix::fs::chown(data.join("server.key"), Some(owner), None).unwrap();
    std::fs::set_permissions(data.join("server.key"), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    std::fs::write(data.join("pg_hba.conf"), "hostssl all all all scram-sha-256").unwrap();
    cluster.run("pg_ctl", &["restart", "-D", "data", "-l", "log", "-o", "-c ssl=on"]).unwrap();
    for (host, query, expected) in [
        ("localhost", "sslmode=verify-full&sslrootcert=root.pem", true),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=root.pem", true),
        ("127.0.0.1", "sslmode=require&channel_binding=require", true),
        ("127.0.0.1", "pgbouncer=true&schema=public&connection_limit=1", true),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=root.pem", false),
        ("localhost", "sslmode=verify-full&sslrootcert=stranger.pem", false),
        ("localhost", "sslmode=require&sslrootcert=stranger.pem", false),
        ("localhost", "sslmode=verify-full", false),
        ("localhost", "sslmode=disable", false),
    ] {
        assert_eq!(connects(host, query).await, expected, "{host} {query}");
    }
}
