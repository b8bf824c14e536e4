//! walfeed: a logical decoding output plugin that writes compact, filtered JSON.

mod error;
mod filter;
mod format;
mod json;
mod options;
mod pg;
mod plan;
mod plugin;
mod value;

use pgrx::pg_sys::OutputPluginCallbacks;

pgrx::pg_module_magic!();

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
    pg::decoding::register::<plugin::Session>(callbacks);
}
