//! Compares the source's descriptions of tables and types with the target's, and says what to do or
//! why it cannot be done. Nothing here does I/O: `target` reads the descriptions and runs the
//! steps.

pub mod columns;
pub mod description;
#[cfg(test)]
mod examples;
pub mod tables;
pub mod types;
pub mod values;
