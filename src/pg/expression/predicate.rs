//! A condition that is ready to run.

use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, Node, NodeTag};
use rustc_hash::FxHashSet;
use walfeed_core::{Attribute, Oid, Result};

use super::analyse::{Use, analyse};
use super::labels::compared_texts;
use super::parse::parse;
use super::verify::verify;
use super::{LABEL_VARNO, not_allowed, walk};
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::types::{Labels, base_type, has_label};
use crate::pg::catalog::{Catalogs, publication};
use crate::pg::charset::Charset;
use crate::pg::memory::MemoryContext;
use crate::pg::styles::{BUILT_IN_PATH, with_default_styles, with_settings};
use crate::pg::version::{self, Tree};
use crate::pg::{c_bytes, c_string, is_built_in, text_datum, unwind};

/// A column that a predicate reads.
struct Input {
    column: Attribute,
    /// The type that the expression sees: the column's, its base type, or `text` for a label.
    seen_as: pg_sys::Oid,
    as_label: bool,
}

/// It reads a virtual slot that holds only its inputs, so it serves partitions with any order of
/// columns. Only a row of the table that it has been attached to can run it.
pub struct Predicate {
    inputs: Vec<Input>,
    /// The labels that it compares enum columns with, by the index of the input.
    labels: Vec<(usize, Vec<u8>)>,
    program: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    _memory: MemoryContext,
}

impl Predicate {
    /// Compiles a reader's text. `qualifiers` are the table names that it may put before a column.
    pub fn from_text(
        text: &[u8],
        table: Oid,
        qualifiers: &[Vec<u8>],
        charset: &Charset,
    ) -> Result<Self> {
        let relation = &Relation::open(table)?;
        with_filter_settings(|| {
            let parsed = parse(text)?;
            let node = analyse(&parsed, relation, qualifiers, charset, Use::Predicate)?;
            // SAFETY: the node is the analysed form of the text, over this relation.
            unsafe {
                verify(node, &parsed)?;
                Self::compile(node, relation)
            }
        })
    }

    /// Compiles the OR of publications' filters, which the server checked when they were made.
    /// Also gives the SQL for it, except while decoding, since deparsing it locks the table.
    pub fn from_publications(
        catalogs: Catalogs,
        table: Oid,
        publications: &[Oid],
    ) -> Result<(Self, Option<Vec<u8>>)> {
        let (relation, listed) = (&Relation::open(table)?, publication::of_table(catalogs, table));
        let filter =
            |oid: &Oid| listed.iter().find(|each| each.publication == *oid)?.filter.as_ref();
        let filters: Vec<_> =
            publications.iter().map(|oid| filter(oid).expect("it has a filter")).collect();
        // SAFETY: the filters are stored expressions over this relation.
        unsafe {
            let mut arms = null_mut();
            for filter in &filters {
                arms = pg_sys::lappend(arms, pg_sys::stringToNode(c_string(filter).as_ptr()));
            }
            let node: *mut Node = match filters.len() {
                1 => (*(*arms).elements).ptr_value.cast(),
                _ => pg_sys::make_orclause(arms).cast(),
            };
            let sql = (!pg_sys::HistoricSnapshotActive()).then(|| deparse(node, table));
            let node = version::expand_virtual_columns(node, relation.raw());
            Ok((Self::compile(node, relation)?, sql))
        }
    }

    /// # Safety
    /// `node` is a boolean expression over `relation` that is safe to evaluate.
    unsafe fn compile(node: *mut Node, relation: &Relation) -> Result<Self> {
        let memory = MemoryContext::small(c"walfeed filter");
        // SAFETY: the caller's promise. All that the program refers to is allocated in `memory`,
        // and the row's descriptor has the types that the variables claim.
        let (inputs, labels, program, context) = unsafe {
            let inputs = renumber_variables(node, relation)?;
            let planned = pg_sys::expression_planner(node.cast());
            let mut labels = Vec::new();
            if inputs.iter().any(|input| input.as_label) {
                let texts = compared_texts(planned.cast())?.into_iter();
                let texts = texts.map(|(number, text)| (number as usize - 1, text));
                labels.extend(texts.filter(|(index, _)| inputs[*index].as_label));
            }
            // Otherwise a long `IN` list is scanned for each row.
            pg_sys::convert_saop_to_hashed_saop(planned.cast());
            memory.run(|| {
                let descriptor = pg_sys::CreateTemplateTupleDesc(inputs.len() as i32);
                for (number, Input { seen_as, .. }) in (1..).zip(&inputs) {
                    pg_sys::TupleDescInitEntry(descriptor, number, null_mut(), *seen_as, -1, 0);
                }
                let row =
                    pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsVirtual);
                let context = pg_sys::CreateStandaloneExprContext();
                (*context).ecxt_scantuple = pg_sys::ExecStoreVirtualTuple(row);
                let program =
                    pg_sys::ExecInitExpr(pg_sys::copyObjectImpl(planned.cast()).cast(), null_mut());
                (inputs, labels, program, context)
            })
        };
        Ok(Self { inputs, labels, program, context, _memory: memory })
    }

    /// The columns that it reads, among those of its table or of a partition of that.
    pub fn inputs<'a>(&self, columns: &'a [Attribute]) -> impl Iterator<Item = &'a Attribute> {
        self.inputs.iter().map(|Input { column, .. }| {
            let is_same =
                |own: &&Attribute| own.name == column.name && own.type_oid == column.type_oid;
            columns.iter().find(is_same).expect("a partition has its ancestors' columns")
        })
    }

    /// A label that it compares a column with, and that the column's enum lacks.
    pub fn missing_label(&self) -> Option<(&Attribute, &[u8])> {
        let mut labels =
            self.labels.iter().map(|(at, label)| (&self.inputs[*at].column, &label[..]));
        labels.find(|(column, label)| !has_label(column.type_oid, label))
    }

    /// Whether a constant in it may be a value or a label of an enum, which a rename outdates.
    pub(in crate::pg) fn holds_enum_values(&self) -> bool {
        !self.labels.is_empty() || self.inputs.iter().any(|input| !is_built_in(input.seen_as))
    }

    /// # Safety
    /// `datum` is of the type of that input's column.
    #[inline]
    pub(in crate::pg) unsafe fn bind(
        &self,
        input: usize,
        datum: Option<Datum>,
        labels: &mut Labels,
    ) {
        let label = |value: Datum| text_datum(labels.of(value.value() as Oid));
        let datum = if self.inputs[input].as_label { datum.map(label) } else { datum };
        // SAFETY: the caller's promise; the slot has room for each input.
        unsafe {
            let slot = (*self.context).ecxt_scantuple;
            *(*slot).tts_isnull.add(input) = datum.is_none();
            *(*slot).tts_values.add(input) = datum.unwrap_or(Datum::from(0));
        }
    }

    /// # Safety
    /// Every input is bound to a value that is still in memory.
    #[inline]
    pub(in crate::pg) unsafe fn holds(&self) -> bool {
        let (program, context, mut is_null) = (self.program, self.context, false);
        // SAFETY: a compiled program has its function, and the closure owns nothing.
        let result = with_default_styles(|| unsafe {
            let evaluate = (*program).evalfunc.unwrap_unchecked();
            pg_guard_ffi_boundary(|| evaluate(program, context, &mut is_null))
        });
        !is_null && result.value() & 0xFF != 0
    }
}

/// A filter as a condition for a query on the table, which picks the rows that its predicate does.
/// Deparsing locks the table, so this is not for use while decoding.
pub fn as_query(
    text: &[u8],
    table: Oid,
    qualifiers: &[Vec<u8>],
    charset: &Charset,
) -> Result<Vec<u8>> {
    let relation = &Relation::open(table)?;
    with_filter_settings(|| {
        let node = analyse(&parse(text)?, relation, qualifiers, charset, Use::Query)?;
        // SAFETY: it was analysed over this table.
        Ok(unsafe { deparse(node, table) })
    })
}

fn with_filter_settings<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let settings = [BUILT_IN_PATH, (c"timezone_abbreviations", c"Default")];
    unwind::catch(|| with_settings(&settings, || with_default_styles(body)))
}

/// # Safety
/// `node` is an analysed expression over the table.
unsafe fn deparse(node: *mut Node, table: Oid) -> Vec<u8> {
    // SAFETY: the caller's promise.
    unsafe {
        let scope = pg_sys::deparse_context_for(c"filtered".as_ptr(), table.into());
        c_bytes(pg_sys::deparse_expression(node, scope, false, false)).to_vec()
    }
}

/// Makes each variable refer to an input instead of a column, and returns the inputs.
///
/// # Safety
/// `root` is an analysed expression over `relation`.
unsafe fn renumber_variables(root: *mut Node, relation: &Relation) -> Result<Vec<Input>> {
    let attributes = relation.attributes();
    let mut inputs: Vec<Input> = Vec::new();
    // Analysis may link one node from two places.
    let mut seen = FxHashSet::default();
    // SAFETY: the caller's promise, and the tag is checked before the cast.
    unsafe {
        walk(Tree::Analysed, root, |node, _| {
            if (*node).type_ != NodeTag::T_Var || !seen.insert(node) {
                return Ok(());
            }
            let variable = &mut *node.cast::<pg_sys::Var>();
            let attribute =
                attributes.iter().find(|attribute| attribute.number == variable.varattno);
            let attribute = attribute.ok_or_else(|| not_allowed("system columns are"))?;
            let seen_as = variable.vartype;
            let as_label = i64::from(variable.varno) == i64::from(LABEL_VARNO);
            let [own, seen] = [attribute.type_oid, seen_as.into()].map(|oid| base_type(oid, -1).0);
            assert!(as_label || own == seen, "a filter has the types of its table");
            let same =
                |input: &Input| input.column.name == attribute.name && input.seen_as == seen_as;
            let index = inputs.iter().position(same).unwrap_or_else(|| {
                inputs.push(Input { column: attribute.clone(), seen_as, as_label });
                inputs.len() - 1
            });
            (variable.varno, variable.varattno) = (1, index as i16 + 1);
            Ok(())
        })?;
    }
    Ok(inputs)
}
