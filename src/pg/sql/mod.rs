//! What the extension's functions need of the server. None of it is for use while decoding.

mod alter_table;
mod call;
pub mod commits;
pub mod event_trigger;
mod events;
mod key_scan;
mod latest;
pub mod privileges;
mod rows;
mod scan;
pub mod slots;

pub use call::{Call, TriggerEvent};
pub use events::Events;
pub use key_scan::Keys;
pub use latest::with_latest;
use pgrx::pg_sys::{Datum, FunctionCallInfo};
pub use rows::{Output, RowSource};
pub use scan::{Scan, lock, try_lock};
use walfeed_core::Result;

use super::text_datum;

/// What stands behind a function that `sql/` declares.
pub struct SqlFunction(Body);

enum Body {
    Trigger(fn(&Call) -> Result<()>),
    Scalar(fn(&Call) -> Result<Option<Vec<u8>>>),
    Events(fn(&Call, &mut Events) -> Result<()>),
    Rows(unsafe fn(FunctionCallInfo) -> Result<Datum>),
}

impl SqlFunction {
    /// A trigger that fires after its event, or an event trigger.
    pub const fn trigger(body: fn(&Call) -> Result<()>) -> Self {
        Self(Body::Trigger(body))
    }

    /// A function that returns `text`, or else `void`.
    pub const fn scalar(body: fn(&Call) -> Result<Option<Vec<u8>>>) -> Self {
        Self(Body::Scalar(body))
    }

    /// A function that returns rows of `pg_lsn` and `text`.
    pub const fn events(body: fn(&Call, &mut Events) -> Result<()>) -> Self {
        Self(Body::Events(body))
    }

    /// A function that returns a set, row by row.
    pub const fn rows<S: RowSource>() -> Self {
        Self(Body::Rows(rows::next::<S>))
    }

    /// # Safety
    /// `call` is the server's argument.
    #[inline(always)]
    pub unsafe fn serve(self, call: FunctionCallInfo) -> Result<Datum> {
        match self.0 {
            Body::Trigger(body) => body(&Call(call)).map(|()| Datum::from(0)),
            Body::Scalar(body) => {
                let text = body(&Call(call))?;
                assert!(text.is_none() || Call(call).returns_text());
                // SAFETY: the caller's promise.
                unsafe { (*call).isnull = text.is_none() && Call(call).returns_text() };
                Ok(text.map_or(Datum::from(0), |text| text_datum(&text)))
            }
            Body::Events(body) => {
                let call = &Call(call);
                body(call, &mut Events::new(call)?).map(|()| Datum::from(0))
            }
            // SAFETY: the caller's promise.
            Body::Rows(next) => unsafe { next(call) },
        }
    }
}
