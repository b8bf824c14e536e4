//! The description by which a table's rows are deformed and filtered.

use std::cell::{OnceCell, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;

use pgrx::pg_sys;
use rustc_hash::FxHashSet;
use walfeed_core::{Interner, Oid, Result};

use super::types::{Type, TypeLoader};
use super::value::{Cell, Value};
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::types::Labels;
use crate::pg::charset::Charset;
use crate::pg::expression::Predicate;
use crate::pg::invalidation::Dependency;
use crate::pg::storage::{Layout, Storage, Tuple};

/// Each column's storage and type, and the indexes of those that are sent.
type Shape = (Box<[Storage]>, Vec<pg_sys::Oid>, Vec<usize>);

thread_local! {
    static DESCRIPTORS: RefCell<Interner<Shape, Descriptor>> = RefCell::default();
}

pub struct Table {
    pub(in crate::pg) descriptor: Rc<Descriptor>,
    pub(in crate::pg) oid: Oid,
    pub(in crate::pg) column_types: Vec<pg_sys::Oid>,
}

/// The part that is read for each row. Tables of one shape can share it.
pub(in crate::pg) struct Descriptor {
    layout: Layout<Type>,
    /// Each with the index in a row of each of its inputs.
    predicates: Vec<(Predicate, Vec<usize>)>,
}

/// A table whose description is being made, and what in the catalogs can outdate it.
pub struct Draft {
    oid: Oid,
    pub(super) dependencies: RefCell<FxHashSet<Dependency>>,
    pub(super) table: OnceCell<Rc<Table>>,
}

impl Draft {
    pub fn new(oid: Oid) -> Self {
        Self { oid, dependencies: RefCell::default(), table: OnceCell::new() }
    }

    pub fn depend_on(&self, dependencies: impl IntoIterator<Item = Dependency>) {
        self.dependencies.borrow_mut().extend(dependencies);
    }

    /// Looks up the types of the `columns` to send, by index, and attaches the predicates. These
    /// may have been compiled for an ancestor: their inputs are found by name.
    pub fn finish(
        &self,
        columns: impl Iterator<Item = usize>,
        predicates: Vec<Predicate>,
        charset: &Charset,
    ) -> Result<Rc<Table>> {
        let (relation, mut types) = (Relation::open(self.oid)?, TypeLoader::new(charset));
        let (stored, columns) = (relation.layout(), Vec::from_iter(columns));
        let column_types: Vec<_> =
            relation.columns().iter().map(|column| column.atttypid).collect();
        let layout = types.layout(&relation, columns.iter().copied())?;
        // The shape says all there is to say, unless a type can be altered or a column has a default
        // for older rows.
        let is_plain =
            types.dependencies.is_empty() && !stored.has_missing_values() && predicates.is_empty();
        self.depend_on(types.dependencies.into_iter().chain([Dependency::Relation(self.oid)]));
        let attributes = relation.attributes();
        let attach = |predicate: Predicate| {
            self.depend_on(predicate.holds_enum_values().then_some(Dependency::EnumLabels));
            let sources = predicate.inputs(&attributes).map(|input| input.index()).collect();
            (predicate, sources)
        };
        let predicates = predicates.into_iter().map(attach).collect();
        let mut descriptor = Rc::new(Descriptor { layout, predicates });
        if is_plain {
            let shape = (stored.columns, column_types.clone(), columns);
            descriptor = DESCRIPTORS.with_borrow_mut(|known| known.intern(shape, descriptor));
        }
        let table = Table { descriptor, oid: self.oid, column_types };
        Ok(self.table.get_or_init(|| table.into()).clone())
    }
}

/// Stands for a callback's scratch memory, which detoasted values lie in.
#[derive(Clone, Copy)]
pub struct Scratch<'a>(pub(in crate::pg) PhantomData<&'a ()>);

/// Room for one row's cells, used again for each row.
#[derive(Default)]
pub struct RowBuffer(Vec<Cell<'static>>);

impl Table {
    pub fn oid(&self) -> Oid {
        self.oid
    }

    pub fn column_type(&self, index: usize) -> &Type {
        &self.descriptor.layout.columns[index]
    }

    /// The value that a column has in the rows that are older than it.
    pub fn backfill<'a>(&'a self, index: usize, _: Scratch<'a>) -> Cell<'a> {
        Cell::new(self.column_type(index), self.descriptor.layout.missing(index))
    }
}

impl Descriptor {
    /// A row without cells, for the predicates that read no column.
    pub(in crate::pg) fn no_row(&self) -> Row<'_> {
        Row { descriptor: self, cells: &[] }
    }

    /// With `IN_LOG`, a TOAST pointer is [`Cell::Unchanged`], unless `old` has that value.
    ///
    /// # Safety
    /// `tuple` and `old` are rows of a table as it is described here, and `'a` ends before the
    /// current memory context is reset. Unless `IN_LOG`, a snapshot keeps TOASTed values on disk.
    #[inline]
    pub(in crate::pg) unsafe fn deform<'a, const IN_LOG: bool>(
        &'a self,
        tuple: Tuple<'a>,
        old: Option<Row<'a>>,
        buffer: &'a mut RowBuffer,
    ) -> Row<'a> {
        let count = self.layout.columns.len();
        if buffer.0.len() < count {
            buffer.0.resize(count, Cell::Null);
        }
        // SAFETY: only the lifetime changes. Each cell is overwritten below before it is read, and
        // is reachable through the returned borrow alone.
        let cells = unsafe { std::slice::from_raw_parts_mut(buffer.0.as_mut_ptr().cast(), count) };
        self.layout.deform_into(
            tuple,
            cells,
            #[inline(always)]
            |of_type, form| match form {
                Some(form) if !IN_LOG => Cell::Value(Value { form, of_type }),
                _ => Cell::new(of_type, form),
            },
        );
        for (cell, before) in cells.iter_mut().zip(old.map_or(&[][..], Row::cells)) {
            if let (Cell::Unchanged, Cell::Value(_)) = (&cell, before) {
                *cell = *before;
            }
        }
        Row { descriptor: self, cells }
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    descriptor: &'a Descriptor,
    cells: &'a [Cell<'a>],
}

impl<'a> Row<'a> {
    /// One for each of the table's columns, dropped ones included.
    #[inline(always)]
    pub fn cells(self) -> &'a [Cell<'a>] {
        self.cells
    }

    /// Whether its table's predicate of this index is true of it. Null counts as false. `None` if
    /// the predicate reads a [`Cell::Unchanged`].
    #[inline]
    pub fn satisfies(self, predicate: usize, labels: &mut Labels) -> Option<bool> {
        let (predicate, sources) = &self.descriptor.predicates[predicate];
        for (input, &source) in sources.iter().enumerate() {
            let datum = match self.cells[source] {
                Cell::Null => None,
                Cell::Unchanged => return None,
                Cell::Value(value) => Some(value.form.datum(value.of_type.storage)),
            };
            // SAFETY: `finish` found the input among this table's columns, by name and type.
            unsafe { predicate.bind(input, datum, labels) };
        }
        // SAFETY: every input has just been bound.
        Some(unsafe { predicate.holds() })
    }
}
