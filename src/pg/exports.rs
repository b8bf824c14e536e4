//! The symbols that the server looks for in the library.

pub use pgrx::pg_sys::{Datum, FunctionCallInfo, OutputPluginCallbacks, Pg_finfo_record};

use super::guard::callback;
use super::{settings, unwind};

pgrx::pg_module_magic!();

callback!(
    #[unsafe(no_mangle)]
    fn _PG_init() -> Result<()> {
        unwind::install_panic_hook();
        settings::define();
        Ok(())
    }
);

/// Exports the output plugin. `$choose` is a `fn(Callbacks)`.
macro_rules! output_plugin {
    ($choose:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            $crate::pg::guard::callback!(
                #[unsafe(no_mangle)]
                fn _PG_output_plugin_init(
                    callbacks: &mut $crate::pg::exports::OutputPluginCallbacks,
                ) -> Result<()> {
                    // SAFETY: the server's argument.
                    $choose(unsafe { $crate::pg::decoding::Callbacks::new(callbacks) });
                    Ok(())
                }
            );
        };
    };
}

/// Exports a function under the name that `sql/` gives it. `$function` is a `SqlFunction`.
macro_rules! sql_function {
    ($name:literal, $function:expr) => {
        #[allow(unsafe_code)]
        const _: () = {
            use $crate::pg::exports::{Datum, FunctionCallInfo, Pg_finfo_record};
            const FUNCTION: $crate::pg::sql::SqlFunction = $function;
            $crate::pg::guard::callback!(
                #[unsafe(export_name = concat!("pg_finfo_", $name))]
                fn calling_convention() -> Result<&'static Pg_finfo_record> {
                    Ok(&Pg_finfo_record { api_version: 1 })
                }
            );
            $crate::pg::guard::callback!(
                #[unsafe(export_name = $name)]
                fn function(call: FunctionCallInfo) -> Result<Datum> {
                    // SAFETY: the server's argument.
                    unsafe { FUNCTION.serve(call) }
                }
            );
        };
    };
}

pub(crate) use output_plugin;
pub(crate) use sql_function;
