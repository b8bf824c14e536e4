/* conda-forge's PostgreSQL 18 headers include this file, which glibc no longer has. */
#include <locale.h>
