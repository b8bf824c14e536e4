//! walfeed: a logical decoding output plugin that writes compact, filtered JSON.

mod ddl_record;
mod error;
mod extension;
mod filter;
mod format;
mod json;
mod options;
mod pg;
mod plan;
mod plugin;
mod value;

use pgrx::pg_sys::{Datum, FunctionCallInfo, OutputPluginCallbacks, Pg_finfo_record};

use pg::sql::{return_nothing, return_rows};

pgrx::pg_module_magic!();

#[global_allocator]
static ALLOCATOR: pg::allocator::WithSpare = pg::allocator::WithSpare;

#[unsafe(no_mangle)]
extern "C-unwind" fn _PG_init() {
    pg::guard::install_panic_hook();
    // SAFETY: the server calls this directly.
    unsafe {
        pg::guard::entry(|| {
            pg::settings::define();
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn _PG_output_plugin_init(callbacks: &mut OutputPluginCallbacks) {
    if plugin::wal2json::is_named(&pg::decoding::plugin_name()) {
        pg::decoding::register::<plugin::wal2json::Session>(callbacks);
    } else {
        pg::decoding::register::<plugin::Session>(callbacks);
    }
}

/// Exports a function that SQL can call, under the name that `sql/` gives it.
macro_rules! sql_function {
    ($name:literal, |$call:ident| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", $name))]
            extern "C" fn calling_convention() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = $name)]
            unsafe extern "C-unwind" fn function($call: FunctionCallInfo) -> Datum {
                // SAFETY: the server calls this directly.
                unsafe { $body }
            }
        };
    };
}

sql_function!("walfeed_snapshot", |call| return_rows::<extension::Snapshot>(call));
sql_function!("walfeed_check_options", |call| return_rows::<extension::CheckOptions>(call));
sql_function!("walfeed_guard_feeds", |call| return_nothing(call, extension::guard_feeds));
sql_function!("walfeed_record_ddl", |call| return_nothing(call, extension::capture_ddl));
