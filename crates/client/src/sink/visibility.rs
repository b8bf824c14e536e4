//! Which transactions a snapshot of the source sees.

use serde::{Deserialize, Serialize};

/// Its text is that of the type `pg_snapshot`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Snapshot {
    xmin: u64,
    xmax: u64,
    running: Vec<u64>,
}

impl Snapshot {
    pub const ALL: Self = Self { xmin: u64::MAX, xmax: u64::MAX, running: Vec::new() };

    /// Whether every transaction before this one had ended.
    pub fn follows(&self, xid: u64) -> bool {
        self.xmin >= xid
    }

    /// For a transaction that has committed.
    pub fn sees(&self, xid: u64) -> bool {
        xid < self.xmin || (xid < self.xmax && !self.running.contains(&xid))
    }
}

impl TryFrom<String> for Snapshot {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut parts = text.splitn(3, ':');
        let [xmin, xmax, running] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let running = running.split_terminator(',').map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { xmin: xmin.parse()?, xmax: xmax.parse()?, running })
    }
}

impl From<Snapshot> for String {
    fn from(Snapshot { xmin, xmax, running }: Snapshot) -> Self {
        let running: Vec<_> = running.iter().map(u64::to_string).collect();
        format!("{xmin}:{xmax}:{}", running.join(","))
    }
}

#[test]
fn it_sees_what_had_ended() {
    let snapshot = Snapshot::try_from("10:14:10,12".to_string()).unwrap();
    assert_eq!(Vec::from_iter((8..16).filter(|&xid| snapshot.sees(xid))), [8, 9, 11, 13]);
    assert_eq!(String::from(snapshot), "10:14:10,12");
    assert!(Snapshot::try_from("7:7:".to_string()).unwrap().sees(6));
}
