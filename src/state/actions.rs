//! What a person may do to an operation. The keeper, the commands and the inspector all ask here.

use super::{OpState, Operation, State};
use crate::config::Mode;
use crate::journal::{Action, ClientId};
use crate::wire::mcp::MethodKind;

impl State {
    /// Why the action cannot run on this operation, if it cannot.
    pub fn obstacle(&self, action: Action, op: &Operation) -> Option<&'static str> {
        let observed = self.client_of(op).is_some_and(|client| client.mode == Mode::Observe);
        match action {
            Action::Replay if op.state.is_open() => Some("it has not been answered yet"),
            Action::Replay if op.history().original.is_some() => {
                Some("it is a retry; replay the call that it repeats")
            }
            Action::Replay if op.kind() == MethodKind::Housekeeping => {
                Some("only a fresh answer to this method is of use")
            }
            Action::Replay if op.receipt().is_none() => {
                Some("there is no receipt: the server never gave a final answer")
            }
            Action::Replay if observed => Some("its client runs with mode = \"observe\""),
            Action::Rerun if op.subject.tool.is_none() => Some("only a tool call can be rerun"),
            Action::Rerun if op.state.is_open() => Some("it is still running; cancel it first"),
            Action::Rerun if self.client_to_rerun(op).is_none() => {
                Some("its agent is not connected, and only the agent has the server's environment")
            }
            Action::Cancel if !op.state.is_open() => Some("it is not running"),
            Action::Dismiss
                if !matches!(op.state, OpState::Lost | OpState::InDoubt)
                    && op.history().replay_asked.is_none() =>
            {
                Some("it is settled already")
            }
            _ => None,
        }
    }

    /// An attached client of the same caller, so that a rerun has no more authority than the call.
    pub fn client_to_rerun(&self, op: &Operation) -> Option<ClientId> {
        let caller = &self.client_of(op)?.caller;
        let attached = self.clients.iter().filter(|(_, client)| client.detached.is_none());
        let same_caller =
            attached.filter(|(_, client)| client.caller == *caller).map(|(id, _)| *id);
        same_caller.max_by_key(|id| *id == op.client)
    }
}
