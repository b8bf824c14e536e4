//! What the extension's functions need of the server. None of it is for use while decoding.

mod call;
pub mod event_trigger;
pub mod privileges;
mod rows;
mod scan;

pub use call::{Call, TriggerEvent};
use pgrx::pg_sys::{Datum, FunctionCallInfo};
pub use rows::{Output, RowSource};
pub use scan::{Scan, lock};
use walfeed_core::Result;

/// What stands behind a function that `sql/` declares.
pub struct SqlFunction(Body);

enum Body {
    Trigger(fn(&Call) -> Result<()>),
    Rows(unsafe fn(FunctionCallInfo) -> Result<Datum>),
}

impl SqlFunction {
    /// A trigger that fires after its event, or an event trigger.
    pub const fn trigger(body: fn(&Call) -> Result<()>) -> Self {
        Self(Body::Trigger(body))
    }

    /// A strict function of one `text[]` that returns a set.
    pub const fn rows<S: RowSource>() -> Self {
        Self(Body::Rows(rows::next::<S>))
    }

    /// # Safety
    /// `call` is the server's argument.
    #[inline(always)]
    pub unsafe fn serve(self, call: FunctionCallInfo) -> Result<Datum> {
        match self.0 {
            Body::Trigger(body) => body(&Call(call)).map(|()| Datum::from(0)),
            // SAFETY: the caller's promise.
            Body::Rows(next) => unsafe { next(call) },
        }
    }
}
