SELECT NULL::name AS slot_name, name, size, modification FROM pg_ls_waldir()
