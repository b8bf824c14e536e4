//! What to send of a table, decided from the options and from copies of the catalogs' rows.

pub mod columns;
pub mod filters;
pub mod mask;
pub mod publications;
pub mod select;
pub mod strict;

#[cfg(test)]
mod tests;
