//! Locking without regard to poisoning.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Only for state that a panic cannot leave half changed.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
