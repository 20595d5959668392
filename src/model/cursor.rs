//! Event ids: a position in one tenant's history.

use uuid::Uuid;

/// The two encodings of the one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    Record,
    Thin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub epoch: Uuid,
    pub sequence: i64,
}

impl Cursor {
    /// Takes either feed's spelling, so that a list's cursor serves both.
    pub fn parse(text: &str) -> Option<Self> {
        let (epoch, digits) = text.trim().split_once(['.', ':'])?;
        // `parse` alone would accept a sign.
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let sequence = digits.parse().ok()?;
        Some(Self { epoch: Uuid::try_parse(epoch).ok()?, sequence })
    }

    pub fn spelled_for(self, feed: Feed) -> String {
        match feed {
            Feed::Record => format!("{}.{}", self.epoch.simple(), self.sequence),
            Feed::Thin => format!("{}:{}", self.epoch, self.sequence),
        }
    }
}
