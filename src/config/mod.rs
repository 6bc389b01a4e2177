//! What to run, and the settings to run it with.

mod load;
mod naming;
pub mod profile;
mod settings;

pub use naming::{name_for, runs_here};
pub use settings::{HandBack, Mode, OnCancel, OperationIds, Settings, SyncPolicy};
