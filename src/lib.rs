//! walfeed: a logical decoding output plugin that writes compact, filtered JSON.

mod extension;
mod format;
mod options;
#[allow(unsafe_code)]
mod pg;
mod plan;
mod plugin;
mod value;

use format::native::Native;
use format::wal2json::Wal2json;
use pg::decoding::Callbacks;
use pg::exports::{output_plugin, sql_function};
use pg::sql::SqlFunction;
use plugin::Session;

/// The library is installed under several names, and a slot's plugin name chooses the format.
fn choose_format(callbacks: Callbacks) {
    let name = callbacks.plugin_name();
    if name.strip_suffix(b".so").unwrap_or(&name).ends_with(b"wal2json") {
        callbacks.register::<Session<Wal2json>>();
    } else {
        callbacks.register::<Session<Native>>();
    }
}

output_plugin!(choose_format);
sql_function!("walfeed_snapshot", SqlFunction::rows::<extension::Snapshot>());
sql_function!("walfeed_check_options", SqlFunction::rows::<extension::CheckOptions>());
sql_function!("walfeed_selected_tables", SqlFunction::rows::<extension::incremental::Listing>());
sql_function!("walfeed_read_chunk", SqlFunction::rows::<extension::incremental::Chunk>());
sql_function!("walfeed_read_unchanged", SqlFunction::rows::<extension::incremental::Fetch>());
sql_function!(
    "walfeed_request_reload",
    SqlFunction::scalar(extension::incremental::request_reload)
);
sql_function!("walfeed_selected_rows", SqlFunction::rows::<extension::verify::SelectedRows>());
sql_function!("walfeed_mask", SqlFunction::scalar(extension::verify::mask));
sql_function!("walfeed_visible_position", SqlFunction::scalar(extension::verify::visible_position));
sql_function!("walfeed_check_grant", SqlFunction::scalar(extension::readers::check_grant));
sql_function!("walfeed_slot_token", SqlFunction::scalar(extension::readers::slot_token));
sql_function!("walfeed_peek", SqlFunction::events(extension::readers::peek));
sql_function!("walfeed_confirm", SqlFunction::scalar(extension::readers::confirm));
sql_function!("walfeed_load", SqlFunction::rows::<extension::readers::Load>());
sql_function!("walfeed_guard_feeds", SqlFunction::trigger(extension::guard_feeds));
sql_function!("walfeed_record_ddl", SqlFunction::trigger(extension::capture_ddl));

// Code that must not compile. A test checks each of its errors.
#[cfg(misuse)]
include!("../tests/plugin/boundary/misuse.rs");
