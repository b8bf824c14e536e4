//! Asks the source for its position, on a connection and a thread of its own, for the lag.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::client::Client;
use crate::control::Control;
use crate::error::{Context, Result, one_line};
use crate::pq::{Address, Connection, Database};
use crate::status::Sample;

const INTERVAL: Duration = Duration::from_secs(1);
/// Fewer failures in a row are most likely an outage, which the reader reports.
const FAILURES_TO_REPORT: u32 = 10;

const QUERY: &str = "
    SELECT CASE WHEN pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_last_wal_replay_lsn()
                ELSE pg_catalog.pg_current_wal_flush_lsn() END,
           (SELECT restart_lsn FROM pg_catalog.pg_replication_slots WHERE slot_name = $1),
           (extract(epoch FROM pg_catalog.clock_timestamp()) * 1000000)::bigint";

/// The thread ends when this is dropped.
pub struct Sampler {
    _alive: Arc<()>,
}

impl Sampler {
    pub fn start(client: &Client) -> Self {
        let alive = Arc::new(());
        let (database, slot) = (client.database.silent(), client.settings.slot.clone());
        let (weak, control) = (Arc::downgrade(&alive), client.control.clone());
        thread::spawn(move || sample_regularly(&database, &slot, &control, &weak));
        Self { _alive: alive }
    }
}

fn sample_regularly(database: &Database, slot: &str, control: &Control, alive: &Weak<()>) {
    let (mut kept, mut failures) = (None::<(Address, Connection)>, 0);
    while alive.strong_count() > 0 {
        // Only the host that has the slot will do.
        let Some(address) = database.pinned() else {
            thread::sleep(INTERVAL / 10);
            continue;
        };
        let connection = kept.take().filter(|(host, _)| *host == address);
        let connection = connection.map_or_else(|| database.connect(), |(_, kept)| Ok(kept));
        match connection.and_then(|mut each| Ok((sample(&mut each, slot)?, each))) {
            Ok((sample, connection)) => {
                control.status.lag().add_sample(sample);
                (kept, failures) = (Some((address, connection)), 0);
            }
            Err(error) => {
                failures += 1;
                if failures == FAILURES_TO_REPORT {
                    let cause = one_line(error.first_line());
                    control.warn(format_args!("the lag cannot be measured: {cause}"));
                }
            }
        }
        thread::sleep(INTERVAL);
    }
}

fn sample(connection: &mut Connection, slot: &str) -> Result<Sample> {
    let rows = connection.query(QUERY, &[slot])?;
    let row = rows.one()?;
    Ok(Sample {
        position: row.parse(0)?,
        restart: row.parse(1).ok(),
        source_time: Timestamp::from_microsecond(row.parse(2)?).context(|| "the source's clock")?,
        taken: Instant::now(),
    })
}
