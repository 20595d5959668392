//! Real schemas, real writers, and the application's own migrations.

mod alterations;
mod partitions;
mod values;
mod writers;

use crate::support::*;

struct Table {
    world: World,
    gateway: Gateway,
    stream: Stream,
    token: String,
}

impl Table {
    /// One resource, `thing`, which the user `u` of tenant `t` may read and write. `keys` go into its section.
    async fn new(schema: &str, keys: &str) -> Self {
        let table = if keys.contains("table =") { "" } else { "table = 'things'\ntenant_id = 't'" };
        let rules = format!(
            "grants = [{{ subject = 'users/u', target = '*', capability = 'write' }}]\n[resources.thing]\nplural = 'things'\nwritable = true\n{table}\n{keys}"
        );
        let world = World::new(schema, &rules).await;
        world.sql("select rowcast.put_user('t', 'u')").await;
        let (gateway, token) = (world.serve().await, jwt("t", "u"));
        Self { stream: gateway.stream(&token, "").await, world, gateway, token }
    }

    async fn events(&mut self, sql: &str) -> Vec<Event> {
        self.world.sql(sql).await;
        self.stream.drain(&self.world, "t").await
    }

    async fn heard(&mut self, sql: &str) -> Vec<String> {
        summary(&self.events(sql).await)
    }

    async fn get(&self, path: &str) -> Reply {
        self.gateway.get(&format!("/api/aep/{path}"), &self.token).await
    }

    async fn assert_resets(&mut self, sql: &str, reason: &str) {
        let cursor = self.stream.cursor.clone();
        self.world.sql(sql).await;
        assert_eq!(self.stream.next().await.summary(), format!("stream.reset {reason}"), "after {sql}");
        self.stream = self.gateway.resume(&self.token, &cursor).await;
        assert!(!self.stream.resumed(), "after {sql}");
    }
}
