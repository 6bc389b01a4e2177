//! How events change the server, its clients and its links.

use std::time::Duration;

use super::State;
use crate::journal::{Event, LinkId, LinkState};
use crate::state::{Client, Definition, Link, TimelineEntry};
use crate::sys::clock::Time;

const TIMELINE_LENGTH: usize = 50;
const MOST_ROOTS: usize = 1_000;

impl State {
    pub(super) fn apply_to_server(&mut self, at: Time, event: &Event) {
        match event {
            Event::KeeperStarted { pid, last_op, .. } => {
                self.keeper = Some(*pid);
                self.last_op = self.last_op.max(*last_op);
            }
            Event::KeeperStopped {} => self.keeper = None,
            Event::Defined { name, command, cwd } => {
                self.definition =
                    Definition { name: name.clone(), command: command.clone(), cwd: cwd.clone() };
            }
            Event::Gap { lines } => self.dropped_lines += lines,
            &Event::Attached { client, link, mode, retry_window_ms } => {
                self.last_client = self.last_client.max(client);
                self.last_link = self.last_link.max(link);
                let retry_window = Duration::from_millis(retry_window_ms);
                self.longest_retry_window = self.longest_retry_window.max(retry_window);
                let known = self.clients.remove(&client);
                let (agent, caller, handshake) =
                    known.map(|old| (old.agent, old.caller, old.handshake)).unwrap_or_default();
                self.clients.insert(
                    client,
                    Client {
                        link,
                        mode,
                        retry_window,
                        agent,
                        caller,
                        handshake,
                        attached: at,
                        detached: None,
                    },
                );
                self.set_link_state(at, link, LinkState::Connecting, None);
            }
            Event::Identified { client, caller, agent } => {
                if let Some(client) = self.clients.get_mut(client) {
                    (client.caller, client.agent) = (caller.clone(), (**agent).clone());
                }
            }
            Event::Detached { client } => {
                if let Some(client) = self.clients.get_mut(client) {
                    client.detached = Some(at);
                }
            }
            Event::TookOver { client, link } => {
                self.clients.entry(*client).and_modify(|client| client.link = *link);
            }
            Event::Spawned { link, process } => {
                if let Some(link) = self.links.get_mut(link) {
                    link.generation += 1;
                    (link.spawned, link.process) = (at, Some(process.clone()));
                }
            }
            Event::Link { link, state, reason } => {
                self.set_link_state(at, *link, *state, reason.clone());
            }
            Event::Exited { link, exit, stderr } => {
                if let Some(link) = self.links.get_mut(link) {
                    (link.process, link.exit, link.stderr) = (None, *exit, stderr.clone());
                }
            }
            Event::Introduced { server, capabilities, .. } => {
                (self.server, self.capabilities) = (Some((**server).clone()), capabilities.clone());
            }
            Event::Tools { tools, .. } => self.tools = Some(tools.clone()),
            Event::Profile { name, faults } => {
                (self.profile, self.profile_faults) = (name.clone(), faults.clone());
            }
            Event::Root { id, path } => {
                self.roots.retain(|(known, _)| known != id);
                self.roots.push_front((id.clone(), path.clone()));
                self.roots.truncate(MOST_ROOTS);
            }
            _ => {}
        }
    }

    fn set_link_state(&mut self, at: Time, id: LinkId, state: LinkState, reason: Option<String>) {
        let link = self.links.entry(id).or_insert_with(|| Link {
            state,
            since: at,
            reason: None,
            generation: 0,
            spawned: at,
            process: None,
            exit: None,
            stderr: Vec::new(),
        });
        if link.state != state {
            (link.state, link.since) = (state, at);
        }
        link.reason.clone_from(&reason);
        if self.timeline.len() == TIMELINE_LENGTH {
            self.timeline.pop_front();
        }
        self.timeline.push_back(TimelineEntry { at, link: id, state, reason });
    }
}
