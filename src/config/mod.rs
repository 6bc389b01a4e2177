//! What to run, and the settings to run it with.

mod load;
mod naming;
mod settings;

pub use naming::name_for;
pub use settings::{Mode, OnCancel, Settings, SyncPolicy};
