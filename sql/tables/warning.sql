-- A PL/pgSQL block, which subscribers.sql uses both in DO and in a trigger function.
DECLARE
    published record;
BEGIN
    FOR published IN
\ir published.sql
    LOOP
        RAISE WARNING 'subscribers need the tables "walfeed.feeds" and "walfeed.grants"'
            USING DETAIL = published.problem, HINT = published.remedy;
    END LOOP;
END;
