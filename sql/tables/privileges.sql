-- pg_dump reads the rows and a restore inserts them, so the database's owner must be able to.
-- Changing or removing a feed, which a reader would follow, still takes a grant.
GRANT SELECT, INSERT ON walfeed.feeds, walfeed.grants TO pg_database_owner;

-- A GRANT in an extension's script records the table's whole ACL in pg_init_privs, and pg_dump
-- leaves out whatever is recorded there. Privileges that a user granted, directly or by ALTER
-- DEFAULT PRIVILEGES, must stay in dumps. No command resets the record, so the catalog is updated.
DO $$
DECLARE
    our_table regclass;
    owner oid;
    ours aclitem[];
BEGIN
    FOREACH our_table IN ARRAY '{walfeed.feeds,walfeed.grants}'::regclass[] LOOP
        owner := relowner FROM pg_class WHERE oid = our_table;
        ours := acldefault('r', owner) || format('pg_database_owner=ar/%s', owner::regrole)::aclitem;
        UPDATE pg_init_privs SET initprivs = ours
        WHERE (classoid, objoid, objsubid) = ('pg_class'::regclass, our_table, 0)
          AND initprivs <> ours;

        -- From PostgreSQL 17, each role in that record also has a dependency, which would keep it
        -- from being dropped.
        DELETE FROM pg_shdepend
        WHERE (classid, objid, objsubid) = ('pg_class'::regclass, our_table, 0)
          AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND deptype = 'i' AND refobjid <> owner;
    END LOOP;
END
$$;
