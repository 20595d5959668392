//! Users, their groups and their tenant.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::Result;
use super::manager::{Manager, Named, PageRange};
use crate::model::UserId;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct User {
    pub id: String,
    pub display_name: Option<String>,
    pub email: Option<String>,
    pub superuser: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserSettings {
    pub display_name: Option<String>,
    pub email: Option<String>,
    #[serde(default)]
    pub superuser: bool,
}

impl Manager<'_> {
    pub async fn users(&self, range: PageRange<'_>) -> Result<Vec<User>> {
        self.page("select * from rowcast.users where tenant = $1", None, range).await
    }

    pub async fn user(&self, id: &UserId) -> Result<User> {
        self.one("user", "select * from rowcast.users where tenant = $1 and id = $2", &[Some(id)]).await
    }

    pub async fn put_user(&self, id: &UserId, settings: &UserSettings) -> Result<User> {
        let call = format!("rowcast.put_user($1, $2, $3, $4, {})", settings.superuser);
        self.call(&call, &[Some(id), settings.display_name.as_deref(), settings.email.as_deref()]).await?;
        self.user(id).await
    }

    pub async fn remove_user(&self, id: &UserId) -> Result<()> {
        self.remove("user", "select rowcast.remove_user($1, $2)", &[Some(id)]).await
    }

    pub async fn end_sessions(&self, id: &UserId) -> Result<()> {
        self.user(id).await?;
        self.call("rowcast.end_sessions($1, $2)", &[Some(id)]).await
    }

    pub async fn remove_tenant(&self) -> Result<()> {
        self.remove("tenant", "select rowcast.remove_tenant($1)", &[]).await
    }

    pub async fn groups(&self, range: PageRange<'_>) -> Result<Vec<Named>> {
        self.page("select distinct group_id as id from rowcast.members where tenant = $1", None, range).await
    }

    pub async fn members(&self, group: &str, range: PageRange<'_>) -> Result<Vec<Named>> {
        self.page("select user_id as id from rowcast.members where tenant = $1 and group_id = $2", Some(group), range)
            .await
    }

    pub async fn add_member(&self, group: &str, user: &UserId) -> Result<()> {
        self.call("rowcast.add_member($1, $2, $3)", &[Some(group), Some(user)]).await
    }

    pub async fn remove_member(&self, group: &str, user: &UserId) -> Result<()> {
        self.remove("member", "select rowcast.remove_member($1, $2, $3)", &[Some(group), Some(user)]).await
    }
}
