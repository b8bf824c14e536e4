//! Loads existing rows into a sink: all of them for a new slot, and later those that it asks for.
//!
//! Either way the rows come from the snapshot that a temporary slot exports. That snapshot sees
//! exactly the transactions that commit before the slot's consistent point, so the rows fit into
//! the stream at that position, with no change missing or repeated.

mod snapshot;

use std::thread;
use std::time::{Duration, Instant};

use walfeed_core::Lsn;

use crate::client::Client;
use crate::error::{Result, one_line};
use crate::event::Op;
use crate::sink::{Load, Sink};
use snapshot::Snapshot;

const SYNC_INTERVAL: Duration = Duration::from_millis(10);

/// It lasts for one replication connection.
pub struct Loader<'a> {
    client: &'a Client,
    /// A snapshot for a reload, which waits for the stream to reach it, and when it was taken.
    pending: Option<(Snapshot, Instant)>,
}

impl<'a> Loader<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, pending: None }
    }

    /// Loads every selected table, and only once the sink has that durably, creates the slot. So a
    /// slot that exists has had its load, and an interrupted load leaves nothing on the server.
    pub(crate) fn load_and_create_slot(&self, sink: &mut impl Sink) -> Result<()> {
        let mut snapshot = Snapshot::take(&self.client.database)?;
        snapshot.check_room_for_slot()?;
        let table_count = self.send(&mut snapshot, false, sink)?;
        while sink.sync()? < snapshot.position {
            thread::sleep(SYNC_INTERVAL);
        }
        snapshot.copy_slot(&self.client.settings.slot)?;
        // Not an error, since a slot may be made before its tables.
        if table_count == 0 {
            self.client.control.warn(format_args!(
                "the options select no table, so [[snapshot]] loaded nothing, and will not load \
                 again now that slot \"{}\" exists. If a name is mistyped, correct it. {}",
                self.client.settings.slot,
                one_line(&sink.how_to_load())
            ));
        }
        Ok(())
    }

    /// Call it between units, when the sink has been given all that commits before `position`.
    #[inline]
    pub(crate) fn reload_if_due(
        &mut self,
        position: impl FnOnce() -> Result<Lsn>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(earliest) = sink.wants_reload()? else {
            self.pending = None;
            return Ok(());
        };
        self.pending.take_if(|(_, taken)| *taken < earliest);
        self.work_towards_reload(position()?, sink)
    }

    fn work_towards_reload(&mut self, position: Lsn, sink: &mut impl Sink) -> Result<()> {
        if self.pending.is_none() {
            // Creating a slot waits for every open transaction, and a sink that writes to the
            // source's cluster may have one.
            sink.sync()?;
            self.client.control.info(
                "taking a snapshot for a reload; all tables wait for the source's open transactions",
            );
            let (taken, snapshot) = (Instant::now(), Snapshot::take(&self.client.database));
            self.pending =
                Some((snapshot.map_err(|error| error.about("could not reload"))?, taken));
        }
        let due = self.pending.take_if(|(snapshot, _)| snapshot.position <= position);
        let Some((mut snapshot, taken)) = due else { return Ok(()) };
        // As it syncs, the sink may learn that it needs a later snapshot.
        sink.sync()?;
        if sink.wants_reload()?.is_none_or(|earliest| taken < earliest) {
            return Ok(());
        }
        self.send(&mut snapshot, true, sink).map(drop).map_err(|error| sink.reload_failed(error))
    }

    /// Returns how many tables it read.
    fn send(
        &self,
        snapshot: &mut Snapshot,
        is_reload: bool,
        sink: &mut impl Sink,
    ) -> Result<usize> {
        let load = Load { position: snapshot.position, is_reload };
        let scope = sink.begin_load(load)?;
        let options = snapshot.narrow(&self.client.settings.options, &scope)?;
        let mut table_count = 0;
        snapshot.read(&options, |event| {
            if event.op() == Op::SnapshotBegin {
                table_count = event.tables()?.len();
            }
            sink.write(event)
        })?;
        sink.end_load(load).map(|()| table_count)
    }
}
