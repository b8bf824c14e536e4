"""A mistyped table is named, and the advice that comes with that works."""

import pytest

from command.apply.applying import table_names


@pytest.fixture(autouse=True)
def _orders(source):
    source.run("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)")


def notices(apply, *arguments):
    """The command's own lines, of a run that succeeds."""
    done = apply.attempt(*arguments)
    assert done.returncode == 0, done.stderr
    return [line for line in done.stderr.splitlines() if line.startswith("walfeed: ")]


@pytest.mark.parametrize("ddl", ["on", "off"])
def test_a_first_load_of_no_table_says_how_to_load_later(source, target, make_apply, ddl):
    apply = make_apply(source, target, "--snapshot", "-o", f"ddl={ddl}")
    last = notices(apply, "-o", "tables=order")[-1]
    assert "warning: the options select no table" in last and "--reload TABLE" in last

    changed, line = notices(apply, "-o", "tables=orders")
    assert changed.endswith('table "public.orders" is selected too')
    assert "--snapshot loads nothing" in line and "--reload TABLE" in line
    assert line.endswith('not copied so far: "public.orders".')
    assert table_names(target) == []

    assert "loads nothing" not in str(notices(apply, "-o", "tables=orders", "--reload", "orders"))
    apply.assert_copied("orders")
    [line] = notices(apply, "-o", "tables=orders")
    assert "not copied" not in line


@pytest.mark.parametrize("ddl", ["on", "off"])
def test_a_newly_selected_table_waits_for_its_next_change(source, target, make_apply, ddl):
    apply = make_apply(source, target, "--snapshot", "-o", f"ddl={ddl}")
    apply.run("-o", "tables=order")
    source.run("INSERT INTO orders VALUES (2)")
    if ddl == "on":
        apply.run()
        apply.assert_copied("orders")
    else:
        assert "is not in the target" in apply.fails()
        target.run("CREATE TABLE orders (id int PRIMARY KEY)")
        apply.run()
        assert target.column("TABLE orders") == [2]


def test_a_restart_names_only_a_few_tables(source, apply):
    assert notices(apply, "-o", "tables=orders") == []
    source.run(*(f"CREATE TABLE t{n} (id int PRIMARY KEY)" for n in range(5)))
    changed, line = notices(apply)
    assert changed.endswith("every table is selected")
    assert line.endswith('"public.t0", "public.t1", "public.t2" and 2 more.')


def test_a_slot_may_come_before_its_tables(source, apply):
    assert "select no table" in notices(apply, "-o", "tables=later")[-1]
    source.run("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)")
    apply.run("-o", "tables=later")
    apply.assert_copied("later")


@pytest.mark.parametrize(
    "name, cause",
    [
        ("order", 'the source has no table "public.order"'),
        ("other", 'the options do not select table "public.other"'),
    ],
)
def test_a_reload_that_cannot_load_says_why_first(source, apply, name, cause):
    source.run("CREATE TABLE other (id int PRIMARY KEY)")
    apply.run("-o", "tables=orders")
    first, *_ = notices(apply, "-o", "tables=orders", "--reload", name)
    assert first.startswith(f"walfeed: warning: --reload {name}: {cause}")


def test_a_reload_gets_past_a_table_that_is_gone_everywhere(source, target, make_apply):
    apply = make_apply(source, target, "--snapshot")
    apply.run()
    source.run("CREATE TABLE brief AS SELECT 1 AS n", "DROP TABLE brief", "DELETE FROM orders")
    assert "--reload" in apply.fails()
    apply.run("--reload", "brief")
    apply.assert_copied("orders")
