//! Makes a server ready for walfeed's slots.

mod plan;
mod plugin_list;
mod server;
mod setting;

pub use plan::Plan;
pub use server::Server;
