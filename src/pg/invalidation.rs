//! Cache invalidations. They can arrive at any catalog access, so in the middle of a row. The
//! callbacks therefore only queue them, and the next lookup drops what they outdate.

use std::cell::{Cell, Ref, RefCell};
use std::ffi::c_int;
use std::rc::{Rc, Weak};

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier};
use rustc_hash::FxHashSet;
use walfeed_core::Oid;

use super::guard::callback;
use super::version;

/// Past this many invalidations it is cheaper to drop everything.
const MAX_QUEUED: usize = 16 * 1024;

/// Something in the catalogs that cached state was built from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dependency {
    Relation(Oid),
    /// Syscache invalidations name these two by the hash of their oid.
    Schema(u32),
    Type(u32),
    EnumLabels,
    Publications,
}

impl Dependency {
    pub fn on_schema(oid: Oid) -> Self {
        Self::Schema(hash(SysCacheIdentifier::NAMESPACEOID, oid))
    }

    pub(super) fn on_type(oid: Oid) -> Self {
        Self::Type(hash(SysCacheIdentifier::TYPEOID, oid))
    }
}

fn hash(cache: SysCacheIdentifier::Type, oid: Oid) -> u32 {
    let none = Datum::from(0);
    // SAFETY: both caches have one key, an oid.
    unsafe { pg_sys::GetSysCacheHashValue(cache as c_int, oid.into(), none, none, none) }
}

#[derive(Default)]
pub enum Invalidated {
    #[default]
    Nothing,
    These(FxHashSet<Dependency>),
    Everything,
}

/// Collects invalidations for as long as it lives.
pub(super) struct Queue(Rc<RefCell<Invalidated>>);

thread_local! {
    static QUEUES: RefCell<Vec<Weak<RefCell<Invalidated>>>> = const { RefCell::new(Vec::new()) };
    static REGISTERED: Cell<bool> = const { Cell::new(false) };
}

impl Queue {
    pub fn new() -> Self {
        // The server has few slots for callbacks, and no way to unregister one.
        if !REGISTERED.replace(true) {
            use SysCacheIdentifier::{ENUMOID, NAMESPACEOID, TYPEOID};
            let none = Datum::from(0);
            // SAFETY: the library is never unloaded.
            unsafe {
                pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), none);
                for &cache in
                    [NAMESPACEOID, TYPEOID, ENUMOID].iter().chain(version::PUBLICATION_CACHES)
                {
                    pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(row_changed), none);
                }
            }
        }
        let queue = Rc::default();
        QUEUES.with_borrow_mut(|queues| {
            queues.retain(|queue| queue.strong_count() > 0);
            queues.push(Rc::downgrade(&queue));
        });
        Self(queue)
    }

    #[inline]
    pub fn peek(&self) -> Ref<'_, Invalidated> {
        self.0.borrow()
    }

    pub fn take(&self) -> Invalidated {
        self.0.take()
    }
}

/// `None` stands for everything.
fn enqueue(dependency: Option<Dependency>) {
    let add = |queue: Rc<RefCell<_>>| {
        let mut queued = match queue.replace(Invalidated::Everything) {
            Invalidated::Nothing => FxHashSet::default(),
            Invalidated::These(queued) if queued.len() < MAX_QUEUED => queued,
            _ => return,
        };
        if let Some(dependency) = dependency {
            queued.insert(dependency);
            queue.replace(Invalidated::These(queued));
        }
    };
    _ = QUEUES.try_with(|queues| queues.borrow().iter().filter_map(Weak::upgrade).for_each(add));
}

callback!(
    fn relation_changed(_unused: Datum, relation: pg_sys::Oid) {
        enqueue((relation != pg_sys::InvalidOid).then_some(Dependency::Relation(relation.into())));
    }
);

callback!(
    fn row_changed(_unused: Datum, cache: c_int, hash: u32) {
        enqueue(match cache as SysCacheIdentifier::Type {
            SysCacheIdentifier::NAMESPACEOID => (hash != 0).then_some(Dependency::Schema(hash)),
            SysCacheIdentifier::TYPEOID => (hash != 0).then_some(Dependency::Type(hash)),
            SysCacheIdentifier::ENUMOID => Some(Dependency::EnumLabels),
            _ => Some(Dependency::Publications),
        });
    }
);
