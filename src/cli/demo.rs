//! `rowcast demo`.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::Result;
use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;

use super::secret::random_secret;
use super::{output, serve};
use crate::db::{Cluster, Target};
use crate::http::console::Member;
use crate::model::config::Config;
use crate::{gateway, install};

const SCHEMA: &str = include_str!("../../examples/household/schema.sql");
const RULES: &str = include_str!("../../examples/household/rowcast.toml");
const SEED: &str = include_str!("../../examples/household/seed.sql");

#[derive(clap::Args)]
pub struct Demo {
    /// Where to serve; by default port 8080, or a free one if that is taken
    #[arg(long)]
    listen: Option<SocketAddr>,
}

fn port_if_free(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() { port } else { 0 }).into()
}

async fn install_sample(url: &str, config: &Config) -> Result<()> {
    let connection = Target::parse(url)?.connect().await?;
    connection.client.batch_execute(SCHEMA).await?;
    install::migrate(&connection.client, install::Goal::File { spec: &config.spec(), new_epoch: false }).await?;
    connection.client.batch_execute(SEED).await?;
    Ok(())
}

/// Sam, Alex and Kim, each with a JWT that lasts a day.
fn sample_members(secret: &str) -> Result<Vec<Member>> {
    let key = EncodingKey::from_secret(secret.as_bytes())?;
    let now = jiff::Timestamp::now().as_second();
    let mut members = Vec::new();
    for (tenant, id, name) in [("maple", "sam", "Sam"), ("maple", "alex", "Alex"), ("birch", "kim", "Kim")] {
        let claims = json!({"tenant": tenant, "sub": id, "iat": now, "exp": now + 86_400});
        members.push(Member { tenant, id, name, token: jsonwebtoken::encode(&Header::default(), &claims, &key)? });
    }
    Ok(members)
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let stop = serve::stop_signal()?;
        eprintln!("Starting a private PostgreSQL...");
        let cluster = Cluster::start("")?;
        let url = cluster.create_database("household")?;
        let secret = random_secret();
        let listen = self.listen.unwrap_or_else(|| port_if_free(8080));
        let admin = port_if_free(if listen.port() == 8080 { 9464 } else { 0 });
        let text = format!(
            "[database]\nurl = \"{url}\"\n\n[server]\nlisten = \"{listen}\"\nadmin_listen = \"{admin}\"\n\n[auth]\njwt_secret = \"{secret}\"\n\n{RULES}"
        );
        let file = cluster.folder().join("rowcast.toml");
        std::fs::write(&file, &text)?;
        let config = Config::parse(&text)?;

        install_sample(&url, &config).await?;

        let members = sample_members(&secret)?;
        let alex = members[1].token.clone();
        let kim = members[2].token.clone();
        let psql = cluster.program("psql");
        gateway::run(config, members, stop, |addresses| {
            output::line(format!(
                "\nRowcast is serving two sample households at {base}\n\
                 Open that in a browser to see their grocery lists side by side.\n\n\
                 Or listen as Alex, of the household \"maple\":\n\n  \
                 curl -N {base}/api/events -H 'Authorization: Bearer {alex}'\n\n\
                 In another terminal, tick off the milk as Sam:\n\n  \
                 {psql} {url} -c \"select rowcast.act_as('sam'); update groceries set checked = not checked where name = 'Milk'\"\n\n\
                 Kim, of the household \"birch\", hears nothing of it:\n\n  \
                 curl -N {base}/api/events -H 'Authorization: Bearer {kim}'\n\n\
                 Metrics:        http://{admin}/metrics\n\
                 Configuration:  {file}\n\n\
                 Ctrl-C stops it all and removes the database.",
                base = addresses.url,
                admin = addresses.admin,
                psql = psql.display(),
                file = file.display(),
            ));
        })
        .await
    }
}
