//! The kinds of event that a sink can get.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Begin,
    Commit,
    Insert,
    Update,
    Delete,
    Truncate,
    Message,
    Relation,
    Resync,
    Ddl,
    Progress,
    SnapshotBegin,
    Read,
    SnapshotEnd,
    /// These two are the client's own.
    LoadBegin,
    LoadEnd,
    /// From a later plugin. It is passed on as part of its transaction. The events that frame
    /// streamed and prepared transactions have this kind too, but never reach a sink.
    Unknown,
}

impl Op {
    /// Each with the value of its field `op`.
    pub const ALL: [(Self, &str); 17] = [
        (Self::Begin, "begin"),
        (Self::Commit, "commit"),
        (Self::Insert, "insert"),
        (Self::Update, "update"),
        (Self::Delete, "delete"),
        (Self::Truncate, "truncate"),
        (Self::Message, "message"),
        (Self::Relation, "relation"),
        (Self::Resync, "resync"),
        (Self::Ddl, "ddl"),
        (Self::Progress, "progress"),
        (Self::SnapshotBegin, "snapshot_begin"),
        (Self::Read, "read"),
        (Self::SnapshotEnd, "snapshot_end"),
        (Self::LoadBegin, "load_begin"),
        (Self::LoadEnd, "load_end"),
        (Self::Unknown, "unknown"),
    ];

    #[inline]
    pub fn named(name: &[u8]) -> Self {
        Self::ALL
            .iter()
            .find(|(_, each)| each.as_bytes() == name)
            .map_or(Self::Unknown, |(op, _)| *op)
    }
}
