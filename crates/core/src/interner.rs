//! Lets tables of one shape share what is read for each row. Among thousands of tables, a copy for
//! each would miss the processor's cache at every row.

use std::hash::Hash;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;

/// It keeps no value alive.
pub struct Interner<K, V: ?Sized> {
    known: FxHashMap<K, Weak<V>>,
    /// The size at which to look for the values that have gone.
    prune_at: usize,
}

impl<K, V: ?Sized> Default for Interner<K, V> {
    fn default() -> Self {
        Self { known: FxHashMap::default(), prune_at: 0 }
    }
}

impl<K: Eq + Hash, V: ?Sized> Interner<K, V> {
    /// The value that is in use for this key, or else this one.
    pub fn intern(&mut self, key: K, value: Rc<V>) -> Rc<V> {
        if let Some(shared) = self.known.get(&key).and_then(Weak::upgrade) {
            return shared;
        }
        if self.known.len() >= self.prune_at {
            self.known.retain(|_, value| value.strong_count() > 0);
            self.prune_at = self.known.len() * 2 + 16;
        }
        self.known.insert(key, Rc::downgrade(&value));
        value
    }
}

#[test]
fn a_value_is_shared_while_it_is_used_and_then_forgotten() {
    let mut interner = Interner::default();
    let first = interner.intern(0, Rc::new("first"));
    (1..1000).for_each(|key| assert_eq!(*interner.intern(key, Rc::new("other")), "other"));
    assert_eq!(*interner.intern(0, Rc::new("second")), "first");
    assert!(interner.known.len() < 40);
    drop(first);
    assert_eq!(*interner.intern(0, Rc::new("third")), "third");
}
