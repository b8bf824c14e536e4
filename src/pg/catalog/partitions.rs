//! What the catalogs say about partitions: their bounds, their files and their descendants.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pgrx::pg_sys::{self, PartitionRangeDatumKind};
use rustc_hash::FxHashMap;
use walfeed_core::Oid;
use walfeed_core::partial::Bound;
use walfeed_core::value::binary::bytes_at;

use super::defaults::deparse;
use super::relation;
use super::scan::{Catalogs, Row};
use super::tables::{CLASSES, COLUMNS, INHERITS_BY_PARENT, PARTITION_KEYS, TableEntry};
use crate::pg::charset::Charset;
use crate::pg::styles::with_default_styles;
use crate::pg::{c_bytes, c_string, is_built_in, list_cells};

/// The types whose values compare alike in any database.
const ORDERED_TYPES: [pg_sys::Oid; 9] = [
    pg_sys::BOOLOID,
    pg_sys::INT2OID,
    pg_sys::INT4OID,
    pg_sys::INT8OID,
    pg_sys::NUMERICOID,
    pg_sys::DATEOID,
    pg_sys::TIMESTAMPOID,
    pg_sys::TIMESTAMPTZOID,
    pg_sys::UUIDOID,
];

impl Catalogs<'_> {
    /// The table and all below it, in the order of their oids.
    pub fn family(self, table: Oid) -> BTreeSet<Oid> {
        let (mut family, mut pending) = (BTreeSet::from([table]), self.children(table));
        if pending.is_empty() {
            return family;
        }
        // One pass over the catalog is quicker than a search for each of many partitions.
        let mut children = FxHashMap::<Oid, Vec<Oid>>::default();
        let link = |row: &Row| {
            (!row.flag("inhdetachpending")).then(|| (row.oid("inhparent"), row.oid("inhrelid")))
        };
        for (parent, child) in self.all(INHERITS_BY_PARENT.catalog, link) {
            children.entry(parent).or_default().push(child);
        }
        while let Some(member) = pending.pop() {
            family.insert(member);
            pending.extend(children.remove(&member).unwrap_or_default());
        }
        family
    }

    /// Whether the table's file has no page. That of a dropped table lasts until the commit.
    pub fn has_no_pages(self, table: &TableEntry) -> bool {
        let tablespace = self.find(CLASSES, [table.oid], |row| Some(row.oid("reltablespace")));
        let [tablespace] = tablespace[..] else { return false };
        // SAFETY: the variables are set when the session starts, and the function returns a string.
        let folder = unsafe {
            let tablespace =
                if tablespace == 0 { pg_sys::MyDatabaseTableSpace } else { tablespace.into() };
            c_bytes(pg_sys::GetDatabasePath(pg_sys::MyDatabaseId, tablespace))
        };
        let file = Path::new(OsStr::from_bytes(folder)).join(table.file.to_string());
        self.is_heap(table.oid) && file.metadata().is_ok_and(|file| file.len() == 0)
    }

    fn is_heap(self, table: Oid) -> bool {
        let method = self.find(CLASSES, [table], |row| Some(row.oid("relam")));
        method == [Oid::from(pg_sys::HEAP_TABLE_AM_OID)]
    }

    /// The bound of each table of a lineage in the next. They end at the first that a plain test on
    /// one column cannot stand for in another database.
    pub fn bounds(self, lineage: &[TableEntry], charset: &Charset) -> Vec<Bound> {
        lineage.windows(2).map_while(|pair| self.bound(pair[0].oid, pair[1].oid, charset)).collect()
    }

    /// `FOR VALUES ...` or `DEFAULT`. `None` for a table that is no partition.
    pub fn bound_sql(self, table: Oid) -> Option<Vec<u8>> {
        let tree = self.find(CLASSES, [table], |row| row.text("relpartbound")).pop()?;
        Some(with_default_styles(|| deparse(&tree)))
    }

    /// What follows `PARTITION BY`. `None` unless that is plain columns: to deparse an expression would
    /// lock the table.
    pub fn key_sql(self, table: Oid) -> Option<Vec<u8>> {
        let read = |row: &Row| Some((row.byte("partstrat"), row.numbers("partattrs")?));
        let (strategy, numbers) = self.find(PARTITION_KEYS, [table], read).pop()?;
        let columns = relation::attributes(table).ok()?;
        let quoted = |number: &i16| {
            let name = &columns.iter().find(|column| column.number == *number)?.name;
            Some(
                [
                    &b"\""[..],
                    &name.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]),
                    b"\"",
                ]
                .concat(),
            )
        };
        let names = numbers.iter().map(quoted).collect::<Option<Vec<_>>>()?.join(&b',');
        let strategy: &[u8] = match strategy {
            b'r' => b"RANGE (",
            b'l' => b"LIST (",
            _ => b"HASH (",
        };
        Some([strategy, &names, b")"].concat())
    }

    fn bound(self, partition: Oid, parent: Oid, charset: &Charset) -> Option<Bound> {
        let first_oid =
            |row: &Row, name| Some(Oid::from_le_bytes(bytes_at(row.value(name)?.bytes(), 20)));
        let read_key = |row: &Row| {
            let [number] = row.numbers("partattrs")?[..] else { return None };
            Some((number, first_oid(row, "partclass")?, first_oid(row, "partcollation")?))
        };
        let (number, class, collation) = self.find(PARTITION_KEYS, [parent], read_key).pop()?;
        let read_column = |row: &Row| {
            let is_key = i16::from_le_bytes(row.value("attnum")?.fixed()) == number;
            is_key.then(|| (row.name("attname"), pg_sys::Oid::from(row.oid("atttypid"))))
        };
        let (column, of_type) = self.find(COLUMNS, [parent], read_column).pop()?;
        let is_ordered = ORDERED_TYPES.contains(&of_type);
        let is_text = matches!(of_type, pg_sys::TEXTOID | pg_sys::VARCHAROID);
        // A collation that came with the server calls only equal bytes equal.
        if !((is_ordered || is_text) && is_built_in(class) && is_built_in(collation)) {
            return None;
        }
        let column = charset.decode(&column).ok()?.into_owned();
        let tree = self.find(CLASSES, [partition], |row| row.text("relpartbound")).pop()?;
        // SAFETY: `relpartbound` holds a `PartitionBoundSpec`, whose lists have nodes of these kinds.
        unsafe {
            let spec = &*pg_sys::stringToNode(c_string(&tree).as_ptr())
                .cast::<pg_sys::PartitionBoundSpec>();
            let end = |list, open| {
                let end =
                    &*list_cells(list).first()?.ptr_value.cast::<pg_sys::PartitionRangeDatum>();
                match end.kind {
                    PartitionRangeDatumKind::PARTITION_RANGE_DATUM_VALUE => {
                        text(end.value.cast(), charset)
                    }
                    kind => (kind == open).then_some(None),
                }
            };
            match spec.strategy as u8 {
                _ if spec.is_default => None,
                b'r' if is_ordered => Some(Bound::Range {
                    column,
                    from: end(
                        spec.lowerdatums,
                        PartitionRangeDatumKind::PARTITION_RANGE_DATUM_MINVALUE,
                    )?,
                    to: end(
                        spec.upperdatums,
                        PartitionRangeDatumKind::PARTITION_RANGE_DATUM_MAXVALUE,
                    )?,
                }),
                b'l' => {
                    let values = list_cells(spec.listdatums).iter();
                    let values = values.map(|cell| text(cell.ptr_value.cast(), charset));
                    Some(Bound::List { column, values: values.collect::<Option<_>>()? })
                }
                _ => None,
            }
        }
    }
}

/// The inner `None` is NULL, and the outer stands for invalid text.
///
/// # Safety
/// `constant` is valid, and of a built-in type.
unsafe fn text(constant: *const pg_sys::Const, charset: &Charset) -> Option<Option<String>> {
    let (mut function, mut is_varlena) = Default::default();
    // SAFETY: the caller's promise; the function is that of the value's type.
    let text = unsafe {
        if (*constant).constisnull {
            return Some(None);
        }
        pg_sys::getTypeOutputInfo((*constant).consttype, &mut function, &mut is_varlena);
        c_bytes(with_default_styles(|| {
            pg_sys::OidOutputFunctionCall(function, (*constant).constvalue)
        }))
    };
    charset.decode(text).ok().map(|text| Some(text.into_owned()))
}
