// Ways to misuse `src/pg/` from safe code. `test_misuse.py` compiles this as part of the plugin, and
// expects an error on exactly the marked lines.

#[allow(dead_code)]
mod misuse {
    use crate::pg::catalog::Catalogs;
    use crate::pg::decoding::{Context, RowBuffers, RowChange, Rows};
    use crate::pg::expression::Predicate;
    use crate::pg::row::{Cell, Entry, Row, Scalar, Table, TableCache, Value};
    use crate::pg::sql::event_trigger::Statement;
    use crate::pg::sql::{Call, Scan};

    // Reading a value as the wrong form.

    fn take_the_stored_bytes(value: Value) {
        _ = value.form; //~ field `form` of struct `Value` is private
    }

    fn call_any_bytes_a_toast_pointer() {
        _ = crate::pg::storage::Form::OnDisk(&[1; 18]); //~ module `storage` is private
    }

    fn follow_a_toast_pointer_in_the_log(cell: Cell) {
        let Cell::Value(_) = cell; //~ refutable pattern
    }

    // Reading a value as the wrong type.

    fn assume_the_type(value: Value) {
        let Some(Scalar::Text(_)) = value.scalar(); //~ refutable pattern
    }

    fn give_it_another_type<'a>(value: &mut Value<'a>, table: &'a Table) {
        value.of_type = table.column_type(0); //~ field `of_type` of struct `Value` is private
    }

    fn call_the_output_function_of_another_type(table: &Table) {
        table.column_type(0).output(); //~ method `output` is private
    }

    // Reading a row as one of another table.

    fn run_a_predicate_without_its_table(predicate: &Predicate) {
        predicate.holds(); //~ method `holds` is private
    }

    fn give_a_row_to_another_table<'a>(row: &mut Row<'a>, other: Row<'a>) {
        row.descriptor = other.descriptor; //~ field `descriptor` of struct `Row` is private
    }

    fn deform_by_another_description<'a>(rows: &mut Rows<'a, ()>, other: std::rc::Rc<Entry<()>>) {
        rows.entry = other; //~ field `entry` of struct `Rows` is private
    }

    fn look_up_another_table(change: &RowChange) {
        change.table = 1259; //~ behind a `&` reference
    }

    // Using a value or a row after its memory has gone.

    fn keep_a_change(change: &RowChange, cache: &mut TableCache<()>, kept: &mut Option<Rows<'static, ()>>) {
        *kept = change.look_up(cache, |_| Ok(None)).unwrap(); //~ lifetime may not live long enough
    }

    fn keep_a_row(rows: &Rows<()>, buffers: &'static mut RowBuffers) -> Option<Row<'static>> {
        rows.deform(buffers, true)[1] //~ lifetime may not live long enough
    }

    fn keep_a_detoasted_value(value: Value) -> Option<Scalar<'static>> {
        value.scalar() //~ lifetime may not live long enough
    }

    fn keep_the_result_of_an_output_function(value: Value) -> &'static [u8] {
        value.text() //~ lifetime may not live long enough
    }

    fn keep_a_default_past_its_callback(table: &'static Table, context: &Context) -> Cell<'static> {
        table.backfill(0, context.scratch()) //~ lifetime may not live long enough
    }

    fn use_a_row_after_the_next_fetch(scan: &mut Scan) {
        let row = scan.next_row();
        scan.next_row(); //~ cannot borrow `*scan` as mutable more than once
        _ = row.map(Row::cells);
    }

    fn use_a_value_after_its_scan(scan: &mut Scan) {
        let Some([Cell::Value(value), ..]) = scan.next_row().map(Row::cells) else { return };
        let text = value.text();
        scan.close(); //~ cannot borrow `*scan` as mutable more than once
        _ = text.len();
    }

    fn keep_a_scan_past_its_query(scan: &mut Scan) -> Scan {
        *scan //~ cannot move out of `*scan`
    }

    fn keep_a_call(call: &Call) -> Call {
        *call //~ cannot move out of `*call`
    }

    fn keep_a_historic_snapshot(context: &Context) -> Catalogs<'static> {
        context.latest_catalogs() //~ lifetime may not live long enough
    }

    fn keep_the_snapshot_of_a_statement(statement: &Statement) {
        statement.before_and_after(|before, _| before); //~ lifetime may not live long enough
    }

    // Keeping a relation past its callback.

    fn take_the_relation_of_a_change(change: &RowChange) {
        _ = change.relation; //~ field `relation` of struct `RowChange` is private
    }

    fn open_a_relation() {
        _ = crate::pg::catalog::relation::Relation::open(1259); //~ struct `Relation` is private
    }
}
