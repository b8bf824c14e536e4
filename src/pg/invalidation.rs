//! News of catalog changes. It can come at any catalog access, so it is only noted here, and acted
//! on at the next lookup.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::rc::{Rc, Weak};

use pgrx::pg_sys::{self, Datum, Oid, SysCacheIdentifier};
use rustc_hash::FxHashSet;

use super::version;

/// Past this many changes it is cheaper to forget everything.
const MAX_NOTED: usize = 16 * 1024;

/// Something in the catalogs that cached state was built from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dependency {
    Relation(Oid),
    /// The server names these two by the hash of their oid.
    Schema(u32),
    Type(u32),
    EnumLabels,
    Publications,
}

impl Dependency {
    pub fn on_schema(oid: Oid) -> Self {
        Self::Schema(hash(SysCacheIdentifier::NAMESPACEOID, oid))
    }

    pub fn on_type(oid: Oid) -> Self {
        Self::Type(hash(SysCacheIdentifier::TYPEOID, oid))
    }
}

fn hash(cache: SysCacheIdentifier::Type, oid: Oid) -> u32 {
    let none = Datum::from(0);
    // SAFETY: both caches have one key, an oid.
    unsafe { pg_sys::GetSysCacheHashValue(cache as c_int, Datum::from(oid), none, none, none) }
}

#[derive(Default)]
pub enum Changed {
    #[default]
    Nothing,
    These(FxHashSet<Dependency>),
    Everything,
}

/// Collects the changes for as long as it lives, and until a newer one is opened.
pub struct Inbox(Rc<RefCell<Changed>>);

thread_local! {
    static INBOX: RefCell<Weak<RefCell<Changed>>> = const { RefCell::new(Weak::new()) };
    static REGISTERED: Cell<bool> = const { Cell::new(false) };
}

impl Inbox {
    pub fn open() -> Self {
        // The server has few places for callbacks, and never gives one back.
        if !REGISTERED.replace(true) {
            let caches = [
                SysCacheIdentifier::NAMESPACEOID,
                SysCacheIdentifier::TYPEOID,
                SysCacheIdentifier::ENUMOID,
            ];
            // SAFETY: the library is never unloaded.
            unsafe {
                pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), Datum::from(0));
                for &cache in caches.iter().chain(version::PUBLICATION_CACHES) {
                    pg_sys::CacheRegisterSyscacheCallback(
                        cache as c_int,
                        Some(row_changed),
                        Datum::from(0),
                    );
                }
            }
        }
        let inbox = Rc::default();
        INBOX.set(Rc::downgrade(&inbox));
        Self(inbox)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(*self.0.borrow(), Changed::Nothing)
    }

    pub fn take(&self) -> Changed {
        self.0.take()
    }
}

/// `None` stands for everything.
fn note(change: Option<Dependency>) {
    let Ok(Some(inbox)) = INBOX.try_with(|inbox| inbox.borrow().upgrade()) else { return };
    let mut noted = inbox.borrow_mut();
    match (&mut *noted, change) {
        (Changed::Nothing, Some(change)) => *noted = Changed::These([change].into_iter().collect()),
        (Changed::These(changes), Some(change)) if changes.len() < MAX_NOTED => {
            changes.insert(change);
        }
        _ => *noted = Changed::Everything,
    }
}

extern "C-unwind" fn relation_changed(_: Datum, relation: Oid) {
    note((relation != Oid::INVALID).then_some(Dependency::Relation(relation)));
}

extern "C-unwind" fn row_changed(_: Datum, cache: c_int, hash: u32) {
    note(match cache as SysCacheIdentifier::Type {
        SysCacheIdentifier::NAMESPACEOID => (hash != 0).then_some(Dependency::Schema(hash)),
        SysCacheIdentifier::TYPEOID => (hash != 0).then_some(Dependency::Type(hash)),
        SysCacheIdentifier::ENUMOID => Some(Dependency::EnumLabels),
        _ => Some(Dependency::Publications),
    });
}
