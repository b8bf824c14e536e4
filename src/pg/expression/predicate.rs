//! A condition that is ready to run.

use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, Node, NodeTag, Oid};
use rustc_hash::FxHashSet;

use super::analyse::analyse;
use super::parse::parse;
use super::verify::verify;
use super::{LABEL_VARNO, not_allowed, walk};
use crate::error::Result;
use crate::pg::charset::Charset;
use crate::pg::datum::{Storage, Value};
use crate::pg::memory::MemoryContext;
use crate::pg::relation::Relation;
use crate::pg::styles::{BUILT_IN_PATH, with_default_styles, with_settings};
use crate::pg::version::{self, Tree};
use crate::pg::{c_bytes, c_string, guard, is_built_in};

/// A column that a predicate reads.
pub struct Input {
    pub column: Vec<u8>,
    /// An enum, to be passed as [`Argument::Label`].
    pub as_label: bool,
    /// Whether the predicate may hold values of this column's enum, which a rename outdates.
    pub is_user_type: bool,
    storage: Storage,
    type_oid: Oid,
}

pub enum Argument<'a> {
    Null,
    Value(Value<'a>),
    Label(&'a [u8]),
}

/// It reads a row of its own that holds only its inputs, so one form serves any column order.
pub struct Predicate {
    inputs: Vec<Input>,
    program: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    _memory: MemoryContext,
}

impl Predicate {
    /// Compiles a reader's text. `qualifiers` are the table names that it may put before a column.
    pub fn from_text(
        text: &[u8],
        relation: &Relation,
        qualifiers: &[Vec<u8>],
        charset: &Charset,
    ) -> Result<Self> {
        let settings = [BUILT_IN_PATH, (c"timezone_abbreviations", c"Default")];
        guard::catch(|| {
            with_settings(&settings, || {
                with_default_styles(|| {
                    let parsed = parse(text)?;
                    let node = analyse(&parsed, relation, qualifiers, charset)?;
                    // SAFETY: the node is the analysed form of the text, over this relation.
                    unsafe {
                        verify(node, &parsed)?;
                        Self::compile(node, relation)
                    }
                })
            })
        })
    }

    /// Compiles the OR of publications' filters, which the server checked when they were made.
    /// Also gives the SQL for it, except while decoding, since spelling it locks the table.
    pub fn from_stored(
        filters: &[Vec<u8>],
        relation: &Relation,
    ) -> Result<(Self, Option<Vec<u8>>)> {
        // SAFETY: the filters are stored expressions over this relation.
        unsafe {
            let mut arms = null_mut();
            for filter in filters {
                arms = pg_sys::lappend(arms, pg_sys::stringToNode(c_string(filter).as_ptr()));
            }
            let node: *mut Node = match filters.len() {
                1 => (*(*arms).elements).ptr_value.cast(),
                _ => pg_sys::make_orclause(arms).cast(),
            };
            let sql = (!pg_sys::HistoricSnapshotActive()).then(|| {
                let scope = pg_sys::deparse_context_for(c"filtered".as_ptr(), relation.oid());
                c_bytes(pg_sys::deparse_expression(node, scope, false, false)).to_vec()
            });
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
        let (inputs, program, context) = unsafe {
            let inputs = renumber_variables(node, relation)?;
            let planned = pg_sys::expression_planner(node.cast());
            memory.run(|| {
                let descriptor = pg_sys::CreateTemplateTupleDesc(inputs.len() as i32);
                for (number, input) in (1..).zip(&inputs) {
                    pg_sys::TupleDescInitEntry(
                        descriptor,
                        number,
                        null_mut(),
                        input.type_oid,
                        -1,
                        0,
                    );
                }
                let row =
                    pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsVirtual);
                let context = pg_sys::CreateStandaloneExprContext();
                (*context).ecxt_scantuple = pg_sys::ExecStoreVirtualTuple(row);
                let program =
                    pg_sys::ExecInitExpr(pg_sys::copyObjectImpl(planned.cast()).cast(), null_mut());
                (inputs, program, context)
            })
        };
        Ok(Self { inputs, program, context, _memory: memory })
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Sets input number `index` to a value of its column. It must be set anew for each row.
    #[inline]
    pub fn bind(&self, index: usize, argument: Argument<'_>) {
        let storage = self.inputs[index].storage;
        // SAFETY: the row has a place for each input.
        unsafe {
            let datum = match argument {
                Argument::Null => None,
                Argument::Value(value) => Some(value.datum(storage)),
                Argument::Label(label) => Some(Datum::from(pg_sys::cstring_to_text_with_len(
                    label.as_ptr().cast(),
                    label.len() as i32,
                ))),
            };
            let row = (*self.context).ecxt_scantuple;
            *(*row).tts_isnull.add(index) = datum.is_none();
            *(*row).tts_values.add(index) = datum.unwrap_or(Datum::from(0));
        }
    }

    /// Whether the condition is true of the inputs, all of which were just bound. Null is false.
    #[inline]
    pub fn holds(&self) -> bool {
        let (program, context, mut is_null) = (self.program, self.context, false);
        // SAFETY: a compiled program has its function, and the closure owns nothing.
        let result = with_default_styles(|| unsafe {
            let evaluate = (*program).evalfunc.unwrap_unchecked();
            pg_guard_ffi_boundary(|| evaluate(program, context, &mut is_null))
        });
        !is_null && result.value() & 0xFF != 0
    }
}

/// Makes each variable refer to an input instead of a column, and returns the inputs.
///
/// # Safety
/// `root` is an analysed expression over `relation`.
unsafe fn renumber_variables(root: *mut Node, relation: &Relation) -> Result<Vec<Input>> {
    let (attributes, layout) = (relation.attributes(), relation.layout());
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
            let same = |input: &Input| {
                input.column == attribute.name && input.type_oid == variable.vartype
            };
            let index = inputs.iter().position(same).unwrap_or_else(|| {
                inputs.push(Input {
                    column: attribute.name.clone(),
                    as_label: i64::from(variable.varno) == i64::from(LABEL_VARNO),
                    is_user_type: !is_built_in(variable.vartype),
                    storage: layout.storage(attribute.index()),
                    type_oid: variable.vartype,
                });
                inputs.len() - 1
            });
            (variable.varno, variable.varattno) = (1, index as i16 + 1);
            Ok(())
        })?;
    }
    Ok(inputs)
}
