//! The small vocabularies that events are made of.

use serde::{Deserialize, Serialize};

use crate::sys::clock::Time;

/// How a client stopped waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GiveUp {
    /// It cancelled, and not for a timeout: the user's Stop.
    Stopped,
    TimedOut,
    /// It said nothing, but `client_timeout` has passed.
    Inferred,
    Disconnected,
    /// An HTTP stream of the older era broke, which cancels nothing and can be resumed.
    StreamCut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WarnReason {
    InDoubt,
    AnotherCaller,
    /// The same caller, but the receipt's own client is still attached.
    AnotherClient,
    /// The caller has run something side-effecting since.
    Overtaken,
    /// The receipt cannot be given whole, or means nothing to this server process.
    Unusable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Join,
    Replay,
    Warn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Replay,
    Rerun,
    Cancel,
    Dismiss,
    Stop,
    Attach,
    Input,
    HandBack,
    Interrupt,
    Reconnect,
    Restart,
    Resume,
    Pin,
    Unpin,
}

impl Action {
    pub fn word(self) -> &'static str {
        match self {
            Action::Replay => "replay",
            Action::Rerun => "rerun",
            Action::Cancel => "cancel",
            Action::Dismiss => "dismiss",
            Action::Stop => "stop",
            Action::Attach => "attach to",
            Action::Input => "type into",
            Action::HandBack => "hand back",
            Action::Interrupt => "interrupt",
            Action::Reconnect => "reconnect",
            Action::Restart => "restart",
            Action::Resume => "resume",
            Action::Pin => "pin",
            Action::Unpin => "unpin",
        }
    }
}

/// The next attempt to reach a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    pub attempt: u32,
    /// How many attempts are quick.
    pub of: u32,
    pub at: Time,
}

/// From best to worst among those that are live; `Stopped` is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LinkState {
    Stopped,
    Connected,
    Connecting,
    Lingering,
    Unresponsive,
    Retrying,
    SlowRetry,
    NeedsAuth,
    Failed,
}

impl LinkState {
    pub fn has_ended(self) -> bool {
        matches!(self, LinkState::Stopped | LinkState::Failed)
    }

    pub fn word(self) -> &'static str {
        match self {
            LinkState::Stopped => "stopped",
            LinkState::Connected => "connected",
            LinkState::Connecting => "connecting",
            LinkState::Lingering => "lingering",
            LinkState::Unresponsive => "unresponsive",
            LinkState::Retrying => "retrying",
            LinkState::SlowRetry => "slow-retry",
            LinkState::NeedsAuth => "needs-auth",
            LinkState::Failed => "failed",
        }
    }
}
