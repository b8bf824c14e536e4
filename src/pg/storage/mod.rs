//! How the server lays out values and rows. Nothing here knows a value's type beyond its
//! [`Storage`], so none of it leaves the boundary: [`super::row`] adds the types.

pub mod array;
mod datum;
pub mod range;
mod tuple;

pub use datum::{Form, Storage};
pub use tuple::{Layout, Tuple};
