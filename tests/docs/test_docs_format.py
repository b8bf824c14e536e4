from docs.pages import examples
from docs.user import ORDERS


@examples("docs/reference/format.md", shown='"op":"begin"')
def test_a_transaction(user, example):
    user.sql(ORDERS)
    user.create_slot("east")
    user.sql("""BEGIN; INSERT INTO orders VALUES (1, 'east', 9.50);
                UPDATE orders SET region = 'west'; DELETE FROM orders; COMMIT""")
    example.shown.assert_shows(user.changes("east"))
