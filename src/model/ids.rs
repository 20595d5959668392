//! A type for each kind of id, so that one cannot be passed for another. All are plain text in JSON and SQL.

use std::borrow::{Borrow, Cow};
use std::error::Error;
use std::fmt;

use bytes::BytesMut;
use compact_str::format_compact;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::Text;

type SqlResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Text);

        impl $name {
            #[inline]
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            #[inline]
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            #[inline]
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            #[inline]
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }

        impl PartialEq<str> for $name {
            #[inline]
            fn eq(&self, other: &str) -> bool {
                self.as_str() == other
            }
        }

        impl PartialEq<&str> for $name {
            #[inline]
            fn eq(&self, other: &&str) -> bool {
                self.as_str() == *other
            }
        }

        impl ToSql for $name {
            fn to_sql(&self, sql_type: &Type, out: &mut BytesMut) -> SqlResult<IsNull> {
                self.as_str().to_sql(sql_type, out)
            }

            fn accepts(sql_type: &Type) -> bool {
                <&str as ToSql>::accepts(sql_type)
            }

            to_sql_checked!();
        }

        impl FromSql<'_> for $name {
            fn from_sql(sql_type: &Type, raw: &[u8]) -> SqlResult<Self> {
                <&str>::from_sql(sql_type, raw).map(Self::from)
            }

            fn accepts(sql_type: &Type) -> bool {
                <&str as FromSql>::accepts(sql_type)
            }
        }

        id_type!($name from &str, String, Cow<'_, str>, Text);
    };
    ($name:ident from $($source:ty),+) => {
        $(impl From<$source> for $name {
            #[inline]
            fn from(text: $source) -> Self {
                Self(text.into())
            }
        })+
    };
}

id_type!(TenantId);
id_type!(
    /// Unique within a tenant.
    UserId
);
id_type!(
    /// A personal access token's id, which is not its secret.
    TokenId
);
id_type!(GrantId);
id_type!(
    /// Whom a grant is for: `everyone`, `users/ID`, `groups/ID` or `tokens/ID`.
    Subject
);
id_type!(
    /// The `NAME` of `[resources.NAME]` in the file.
    ResourceName
);
id_type!(
    /// A record's key as text. [`super::path::join_key`] spells a composite one.
    RecordId
);

impl Subject {
    pub const fn everyone() -> Self {
        Self(Text::const_new("everyone"))
    }

    pub fn user(id: &UserId) -> Self {
        Self(format_compact!("users/{id}"))
    }

    pub fn group(id: &str) -> Self {
        Self(format_compact!("groups/{id}"))
    }

    pub fn token(id: &TokenId) -> Self {
        Self(format_compact!("tokens/{id}"))
    }

    pub fn is_token(&self) -> bool {
        self.starts_with("tokens/")
    }

    pub fn token_id(&self) -> Option<TokenId> {
        self.strip_prefix("tokens/").map(TokenId::from)
    }
}
