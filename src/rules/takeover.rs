//! Giving a lingering link, with the work that runs in it, to its caller's next client.

use super::timers::Timer;
use super::{Effect, Engine};
use crate::journal::{ClientId, Event, LinkId, LinkState, Medium, OpNumber};
use crate::text;
use crate::wire::answer;
use crate::wire::fingerprint::Fingerprint;
use crate::wire::mcp::{self, Era, Outcome};
use crate::wire::message::Request;

impl<M: Medium> Engine<M> {
    /// Moves the client to a lingering link whose session began as this one does. A probe says
    /// too little: the client may yet fall back to `initialize`.
    pub(super) fn take_over(&mut self, id: ClientId, request: &Request<'_>) -> Option<()> {
        let client = self.clients.get_mut(&id).filter(|client| !client.has_session)?;
        client.has_session = request.method != mcp::DISCOVER;
        let client = &self.clients[&id];
        if !client.has_session || client.settings.observes() || !client.waiting.is_empty() {
            return None;
        }
        let handshake = |line: &str| Fingerprint::of(mcp::INITIALIZE, line, &[]);
        let (&lingering, _) = self.links.iter().rfind(|(_, link)| {
            let begins_alike = match (&link.handshake, request.era()) {
                (Some(old), _) if request.method == mcp::INITIALIZE => {
                    link.introduction.is_some() && handshake(old) == handshake(request.line)
                }
                (None, Era::Stateless) => link.protocol_meta == request.protocol_meta(),
                _ => false,
            };
            link.is_lingering()
                && link.identity == self.links[&client.link].identity
                && begins_alike
        })?;

        let (fresh, settings) = (client.link, client.settings.clone());
        self.clients.entry(id).and_modify(|client| client.link = lingering);
        self.link(fresh).client = None;
        self.close_link(fresh);
        self.link(lingering).adopt(id, settings);
        self.timers.clear(Timer::Abandon(lingering));
        self.emit(Event::TookOver { client: id, link: lingering });
        self.set_link_state(lingering, LinkState::Connected, None);
        self.effects.push(Effect::Rewire { client: id, from: fresh, to: lingering });
        Some(())
    }

    /// The server has had its handshake, and must not get a second.
    pub(super) fn answer_handshake(&mut self, link: LinkId, op: OpNumber) -> Option<()> {
        let waiter = self.take_waiter(op)?;
        let line = answer::readdressed(self.links[&link].introduction.as_ref()?, &waiter.id);
        let response = self.record_own_answer(op, &line);
        self.emit(Event::Delivered { op, outcome: Outcome::Ok, response });
        self.remove_call(op);
        self.settle_waiter(op, waiter, Some(line));
        Some(())
    }

    /// Says on each lingering link of the same agent why this client may not have it.
    pub(super) fn explain_lingering(&mut self, newcomer: LinkId) {
        let new = &self.links[&newcomer].identity;
        let others = self.links.iter().filter(|(_, link)| {
            link.is_lingering() && link.identity.agent == new.agent && link.identity != *new
        });
        let reasons: Vec<_> = others
            .map(|(&id, link)| {
                let differing = link.identity.variables.symmetric_difference(&new.variables);
                let mut names: Vec<_> = differing.map(|(name, _)| name.as_str()).collect();
                names.dedup();
                let names = names.join(", ");
                let names = text::clip(&names, 300);
                (id, format!("a new client is another caller: {names} differs; see ignore_env"))
            })
            .collect();
        for (id, reason) in reasons {
            self.set_link_state(id, LinkState::Lingering, Some(reason));
        }
    }
}
