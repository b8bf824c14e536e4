//! The load of every selected table, for a new slot.
//!
//! The rows come from the snapshot that a temporary slot exports. That snapshot sees exactly the
//! transactions that commit before the slot's consistent point, so the rows fit into the stream at
//! that position, with no change missing or repeated.

use std::thread;
use std::time::Duration;

use super::exported::Snapshot;
use crate::client::Client;
use crate::error::{Result, one_line};
use crate::event::Body;
use crate::options::PluginOptions;
use crate::sink::Sink;
use crate::status::{Phase, TableCounts};

const SYNC_INTERVAL: Duration = Duration::from_millis(10);

/// Creates the slot only once the sink has the rows durably. So a slot that exists has had its load,
/// and an interrupted load leaves nothing on the server. `may_go_on` is asked before each step.
pub fn load_and_create_slot(
    client: &Client,
    options: &PluginOptions,
    sink: &mut impl Sink,
    may_go_on: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let mut snapshot = Snapshot::take(&client.database)?;
    snapshot.check_room_for_slot()?;
    may_go_on()?;
    sink.begin_snapshot(snapshot.position)?;
    let status = &client.control.status;
    status.enter(Phase::FirstLoad);
    status.lag().deliver(snapshot.position);
    let (mut table_count, shows_relations) = (0, client.settings.options.is_on("relations"));
    snapshot.read(options, |event| match event.body() {
        Body::Relation(relation) if !shows_relations => sink.recall_relation(relation),
        body => {
            may_go_on()?;
            if matches!(body, Body::SnapshotBegin) {
                table_count = event.tables()?.len();
                *status.tables() = TableCounts { loading: table_count, ..TableCounts::default() };
            }
            status.events(event.op()).add_one();
            sink.write(event)
        }
    })?;
    may_go_on()?;
    sink.end_unit(snapshot.position)?;
    while sink.sync()? < snapshot.position {
        thread::sleep(SYNC_INTERVAL);
    }
    may_go_on()?;
    snapshot.copy_slot(&client.settings.slot)?;
    // Not an error, since a slot may be made before its tables.
    if table_count == 0 {
        client.control.warn(format_args!(
            "the options select no table, so [[snapshot]] loaded nothing, and will not load \
             again now that slot \"{}\" exists. If a name is mistyped, correct it. {}",
            client.settings.slot,
            one_line(&sink.how_to_load())
        ));
    }
    Ok(())
}
