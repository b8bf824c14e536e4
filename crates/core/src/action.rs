//! The kinds of change to a table.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Insert,
    Update,
    Delete,
    Truncate,
    /// An existing row, in an initial load.
    Read,
}

/// A set of [`Action`]s.
#[derive(Clone, Copy, PartialEq)]
pub struct Actions(u8);

impl Actions {
    pub const ALL: Self = Self(u8::MAX);

    pub fn matching(is_in: impl Fn(Action) -> bool) -> Self {
        let all = [Action::Insert, Action::Update, Action::Delete, Action::Truncate, Action::Read];
        Self(all.into_iter().filter(|&action| is_in(action)).map(|action| 1 << action as u8).sum())
    }

    #[inline]
    pub fn has(self, action: Action) -> bool {
        self.0 & 1 << action as u8 != 0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
