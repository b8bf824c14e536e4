//! Makes a server ready for walfeed's slots.

mod plan;
mod plugin_list;
mod room;
mod server;
mod setting;

pub use plan::Plan;
pub(crate) use room::check_room_for_slots;
pub use server::Server;
