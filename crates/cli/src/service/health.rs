//! Whether the reader can deliver, from its phase and from what it is waiting for.

use std::sync::Arc;

use walfeed_client::Control;
use walfeed_client::error::one_line;
use walfeed_client::status::Phase;

use crate::console::{Console, LONG_WAIT};

#[derive(Clone)]
pub struct Monitor {
    console: Arc<Console>,
    pub control: Control,
}

impl Monitor {
    pub fn new(console: &Arc<Console>, control: &Control) -> Self {
        Self { console: console.clone(), control: control.clone() }
    }

    /// What it is doing, or why it cannot deliver.
    pub fn health(&self) -> Result<&'static str, String> {
        let status = &self.control.status;
        let health = match (status.phase(), self.console.obstacle(LONG_WAIT)) {
            (_, Some(cause)) | (Phase::Retrying(cause), _) => Err(cause),
            (Phase::Starting, _) => Err("starting".into()),
            (Phase::StandingBy, _) => Ok("standing by"),
            (Phase::Streaming, _) if status.tables().loading == 0 => Ok("streaming"),
            (Phase::Streaming | Phase::FirstLoad, _) => Ok("loading"),
        };
        health.map_err(|cause| one_line(&self.console.spelling.apply(&cause)))
    }

    /// False if the reader has neither worked since the last call, nor knows what it waits for. A
    /// restart would not cure a known wait.
    pub fn is_alive(&self) -> bool {
        self.control.status.take_has_worked() || self.console.is_waiting()
    }
}
