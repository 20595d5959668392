//! PostgreSQL restarted, crashed, failed over, restored or pooled: delivery or an honest reset.

use rowcast::db::Cluster;

use crate::support::*;

const TOGGLE: &str = "update groceries set checked = not checked where id = 1";

/// A cluster of its own, with a gateway that reaches it through a relay, and one stream.
struct Site {
    gateway: Gateway,
    stream: Stream,
    relay: Relay,
    world: World,
    cluster: Cluster,
}

impl Site {
    async fn new() -> Self {
        let cluster = Cluster::start("fsync = off").unwrap();
        let (world, relay) = (World::household_on(&cluster, "").await, Relay::to(cluster.port).await);
        let gateway = Gateway::start(world.serve_through(&relay)).await;
        world.settle().await;
        Self { stream: gateway.stream(&jwt("maple", "sam"), "").await, gateway, relay, world, cluster }
    }

    fn pg_ctl(&self, verb: &str, data: &str, options: &[&str]) {
        self.cluster.run("pg_ctl", &[&[verb, "-D", data, "-l", "log"], options].concat()).unwrap();
    }

    async fn assert_delivers(&mut self) {
        self.world.sql(TOGGLE).await;
        assert_eq!(self.stream.heard(&self.world, "maple").await, ["updated groceries/1"]);
    }

    async fn assert_resets(&mut self) {
        let cursor = self.stream.cursor.clone();
        assert_eq!(self.stream.next().await.summary(), "stream.reset database_changed");
        self.world.settle().await;
        self.stream = self.gateway.resume(&jwt("maple", "sam"), &cursor).await;
        assert!(!self.stream.resumed());
        assert_ne!(self.stream.cursor.split('.').next(), cursor.split('.').next());
        self.assert_delivers().await;
    }
}

#[tokio::test]
async fn a_cut_connection_or_a_clean_restart_is_no_reset_and_a_crash_is() {
    let mut site = Site::new().await;
    site.relay.cut();
    site.assert_delivers().await;
    site.pg_ctl("restart", "data", &["-m", "fast"]);
    site.assert_delivers().await;
    site.pg_ctl("restart", "data", &["-m", "immediate"]);
    site.assert_resets().await;
}

#[tokio::test]
async fn a_half_open_connection_is_noticed() {
    let mut site = Site::new().await;
    site.relay.silence();
    site.assert_delivers().await;
    assert_eq!(site.gateway.get("/api/aep/groceries/1", &jwt("maple", "sam")).await.json["checked"], true);
}

#[tokio::test]
async fn a_promoted_standby_or_a_restored_base_backup_begins_a_new_epoch() {
    for is_standby in [true, false] {
        let mut site = Site::new().await;
        let options = ["-D", "copy", "-c", "fast", "-N", "-R"];
        site.cluster.run("pg_basebackup", &options[..5 + usize::from(is_standby)]).unwrap();
        site.assert_delivers().await;
        site.pg_ctl("stop", "data", &["-m", "immediate"]);
        site.pg_ctl("start", "copy", &[]);
        if is_standby {
            assert_eq!(site.gateway.get("/api/events", &jwt("maple", "sam")).await.status, 503);
            site.pg_ctl("promote", "copy", &[]);
        }
        site.assert_resets().await;
    }
}

#[tokio::test]
async fn a_dump_restored_here_or_in_another_cluster_begins_a_new_epoch() {
    let mut site = Site::new().await;
    let (name, dump) = (site.world.name.clone(), site.world.folder.path().join("dump"));
    site.world.sql("alter table groceries drop internal_note; alter table groceries add extra text").await;
    assert_eq!(site.stream.next().await.summary(), "access.changed grocery");
    Program::run(Command::new(site.cluster.program("pg_dump")).args(["-Fc", &site.world.url, "-f"]).arg(&dump)).await;
    site.assert_delivers().await;
    let restore = async |cluster: &Cluster, options: &[&str]| {
        Program::run(
            Command::new(cluster.program("pg_restore"))
                .args(["-1", "-d", &cluster.url(&name, &name)])
                .args(options)
                .arg(&dump),
        )
        .await
    };
    restore(&site.cluster, &["--clean"]).await;
    site.assert_resets().await;

    let other = Cluster::start("fsync = off").unwrap();
    let url = other.create_database(&name).unwrap();
    let password = url::Url::parse(&site.world.url).unwrap().password().unwrap().to_owned();
    restore(&other, &[]).await;
    Session::open(&url).await.sql(&format!("alter role current_user password '{password}'")).await;
    site.relay.point_at(other.port);
    site.relay.cut();
    site.world.url = site.relay.reroute(&site.world.url);
    site.assert_resets().await;
}

#[tokio::test]
async fn pgbouncer_in_transaction_mode_is_refused_unless_there_is_a_direct_url() {
    let (world, port) = (World::household("").await, free_port());
    let mut url = url::Url::parse(&world.url).unwrap();
    let config = format!(
        "[databases]\n{0} = host=127.0.0.1 port={1} user={0} password={2}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n{3}",
        world.name,
        CLUSTER.port,
        url.password().unwrap(),
        if nix::unistd::Uid::effective().is_root() { "user = nobody" } else { "" }
    );
    std::fs::write(world.folder.path().join("pgbouncer.ini"), config).unwrap();
    let _pgbouncer =
        Program::serve(Command::new("pgbouncer").arg(world.folder.path().join("pgbouncer.ini")), port).await;
    url.set_port(Some(port)).unwrap();

    let refusal = world.command(&["serve"]).env("ROWCAST_DATABASE_URL", url.as_str()).output().await.unwrap();
    assert_contains(&String::from_utf8_lossy(&refusal.stderr), "set database.direct_url");

    let mut command = world.command(&["serve"]);
    command.env("ROWCAST_DATABASE_URL", url.as_str()).env("ROWCAST_DATABASE_DIRECT_URL", &world.url);
    let (gateway, token) = (Gateway::start(command).await, jwt("maple", "sam"));
    let mut stream = gateway.stream(&token, "").await;
    let add = |_| gateway.send("POST", "/api/aep/groceries", &token, json!({"name": "Oats"}));
    assert!(futures_util::future::join_all((0..20).map(add)).await.iter().all(|reply| reply.status == 201));
    assert_eq!(stream.heard(&world, "maple").await.len(), 20);
    assert_eq!(gateway.get("/api/aep/groceries", &token).await.json["results"].as_array().unwrap().len(), 24);
}
