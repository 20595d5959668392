//! The rows of Rowcast's access tables, as their JSON images show them.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::grant::{Grant, User};
use crate::model::{ResourceName, Subject, Text, UserId};

#[derive(Clone, Deserialize)]
pub struct StoredUser {
    pub id: UserId,
    pub display_name: Option<Text>,
    pub email: Option<Text>,
    pub superuser: bool,
    attributes: Option<Box<RawValue>>,
}

impl StoredUser {
    pub fn to_user(&self) -> User {
        let mut attributes =
            serde_json::json!({"id": self.id, "display_name": self.display_name, "email": self.email}).to_string();
        // Joined as text, so that numbers keep every digit.
        if let Some(further) = self.attributes.as_ref().and_then(|object| object.get().strip_prefix('{')) {
            attributes.pop();
            attributes = format!("{attributes},{further}");
        }
        User { superuser: self.superuser, attributes }
    }
}

#[derive(Deserialize)]
pub struct StoredToken {
    expires_at: Option<String>,
}

impl StoredToken {
    /// Seconds since 1970. A time that cannot be read has passed.
    pub fn expires_at(&self) -> Option<f64> {
        let time = self.expires_at.as_ref()?.parse::<Timestamp>();
        Some(time.map_or(0.0, |time| time.as_duration().as_secs_f64()))
    }
}

/// What `rowcast.rights` returns.
#[derive(Deserialize)]
pub struct StoredRights {
    pub user: Option<StoredUser>,
    pub sessions_ended_at: Option<f64>,
    pub token: Option<StoredToken>,
    pub subjects: Vec<Subject>,
    pub grants: Vec<Grant>,
    pub granted_resources: Vec<ResourceName>,
}
