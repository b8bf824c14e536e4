-- The arguments of diagnose(), by name, with the sizes in bytes.
SELECT $1::interval AS watch,
       pg_size_bytes($2::text) AS max_lag,
       $3::interval AS max_idle,
       $4::interval AS max_transaction_time,
       $5::bigint AS max_xmin_age,
       pg_size_bytes($6::text) AS max_spill,
       $7::double precision AS max_retention_share
