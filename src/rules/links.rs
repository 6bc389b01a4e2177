//! A link's life: starting its server, holding requests until it is ready, and ending it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use globset::GlobSet;

use super::calls::Stage;
use super::teardown::START_GRACE;
use super::timers::Timer;
use super::{Effect, Engine};
use crate::config::Settings;
use crate::config::profile::Profile;
use crate::journal::{ClientId, Event, LinkId, LinkState, Medium, OpNumber};
use crate::sys::clock::Time;
use crate::sys::process::Leader;
use crate::wire::answer;
use crate::wire::json::Object;
use crate::wire::mcp::{self, Era, Tool};
use crate::wire::message::{Message, Request, Response};

/// A server that keeps exiting is started at most this often.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);
/// With this much queued, the keeper stops reading from the client.
const BACKLOG: usize = 4 << 20;

pub struct Link {
    pub client: Option<ClientId>,
    /// Its client's, which still apply after that has left.
    pub settings: Settings,
    pub identity: Identity,
    /// Whether the server sees this machine's files.
    pub is_local: bool,
    pub phase: Phase,
    /// Whether lanewatch is ending the server for good.
    pub closing: bool,
    /// Whether any of its server processes has given a result.
    pub has_worked: bool,
    /// Whether the current one has answered at all.
    pub has_answered: bool,
    /// Whether the link's first request was `server/discover`, and its first process still runs.
    pub probing: bool,
    pub next_start: Time,
    pub stderr: Vec<String>,

    pub(super) queue: VecDeque<Queued>,
    pub(super) queued_bytes: usize,
    /// Calls that wait for another call to end.
    pub(super) held: Vec<Queued>,
    pub keeps_orphans: bool,
    pub has_lost_folder: bool,
    /// Counts requests in both directions, across generations.
    pub last_id: u64,
    pub upstream: BTreeMap<u64, Upstream>,
    /// The server's open requests: its own id for each of ours.
    pub questions: BTreeMap<u64, Box<str>>,
    pub task_tokens: BTreeMap<u64, Box<str>>,

    /// The client's `initialize`, for the next process.
    pub handshake: Option<String>,
    /// The server's answer to it, for the next client.
    pub introduction: Option<String>,
    /// In the newer era, the `_meta` that every request needs.
    pub protocol_meta: Option<String>,
    has_called_tool: bool,
    pub tool_pages: BTreeMap<String, Tool>,
    /// Its own list, or else the last that any link had: the same tool can write under one
    /// environment and only read under another.
    pub tools: Option<BTreeMap<String, Tool>>,
    read_only: GlobSet,
    pub own_profiles: Vec<Profile>,
    pub profile: Arc<Profile>,
}

/// Whose link it is.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub agent: String,
    /// The variables that could mean another account, each with a fingerprint of its value.
    pub variables: BTreeSet<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Down,
    Starting,
    /// A new process is being given the client's handshake.
    Greeting,
    /// Lanewatch is listing the tools, ahead of the first call.
    Listing,
    Open,
    /// The process is on its way out.
    Ending,
}

/// Whose request an upstream id is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upstream {
    Call(OpNumber),
    Greeting,
    Tools,
    Poll(OpNumber),
}

pub struct Queued {
    pub request: Option<OpNumber>,
    pub line: String,
}

impl Link {
    pub fn new(client: ClientId, settings: Settings) -> Link {
        Link {
            client: Some(client),
            read_only: settings.read_only.matcher(),
            settings,
            identity: Identity::default(),
            is_local: true,
            phase: Phase::Down,
            closing: false,
            has_worked: false,
            has_answered: false,
            probing: false,
            next_start: Time(0),
            stderr: Vec::new(),
            queue: VecDeque::new(),
            queued_bytes: 0,
            held: Vec::new(),
            keeps_orphans: true,
            has_lost_folder: false,
            last_id: 0,
            upstream: BTreeMap::new(),
            questions: BTreeMap::new(),
            task_tokens: BTreeMap::new(),
            handshake: None,
            introduction: None,
            protocol_meta: None,
            has_called_tool: false,
            tool_pages: BTreeMap::new(),
            tools: None,
            own_profiles: Vec::new(),
            profile: Arc::default(),
        }
    }

    pub fn adopt(&mut self, client: ClientId, settings: Settings) {
        (self.client, self.keeps_orphans) = (Some(client), true);
        (self.read_only, self.settings) = (settings.read_only.matcher(), settings);
    }

    pub fn is_lingering(&self) -> bool {
        self.client.is_none() && self.is_open() && !self.closing && !self.has_lost_folder
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.as_ref()?.get(name)
    }

    /// A profile overrides the hint: a poll that drains output has an effect.
    pub fn has_side_effects(&self, tool: &str, says_read_only: bool) -> bool {
        self.profile.drives_processes(tool) || !says_read_only && !self.read_only.is_match(tool)
    }

    /// What a request of lanewatch's own begins with.
    pub fn own_params(&self) -> Object<'static> {
        Object(
            self.protocol_meta.iter().map(|meta| ("_meta".into(), meta.clone().into())).collect(),
        )
    }

    pub fn queue_first(&mut self, queued: Queued) {
        self.queued_bytes += queued.line.len();
        self.queue.push_front(queued);
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// A notification starts a server for the first time, but is no reason to start it again.
    pub fn accepts_notifications(&self) -> bool {
        !self.has_worked
            || !self.queue.is_empty()
            || !matches!(self.phase, Phase::Down | Phase::Ending)
    }

    pub fn calls(&self) -> Vec<OpNumber> {
        let call = |upstream: &Upstream| match upstream {
            Upstream::Call(op) => Some(*op),
            _ => None,
        };
        self.upstream.values().filter_map(call).collect()
    }
}

impl<M: Medium> Engine<M> {
    /// For a link that an attached client or a sent call refers to, and which therefore exists.
    pub(super) fn link(&mut self, id: LinkId) -> &mut Link {
        self.links.get_mut(&id).expect("a link outlives its client and its sent calls")
    }

    pub(super) fn upstream_id(&mut self, link: LinkId) -> u64 {
        let link = self.link(link);
        link.last_id += 1;
        link.last_id
    }

    pub fn is_backlogged(&self, link: LinkId) -> bool {
        self.links.get(&link).is_some_and(|link| link.queued_bytes > BACKLOG)
    }

    /// Notes what a request that is about to go out says about the session.
    pub(super) fn prepare_link(&mut self, id: LinkId, request: &Request<'_>) {
        let link = self.link(id);
        link.probing |= request.method == mcp::DISCOVER && link.next_start == Time(0);
        if request.method == mcp::INITIALIZE {
            link.handshake = Some(request.line.to_owned());
            link.protocol_meta = None;
        } else if request.era() == Era::Stateless && link.protocol_meta.is_none() {
            link.protocol_meta = request.protocol_meta();
        }
        if link.is_open() && self.needs_tools_before(id, &request.method) {
            self.list_tools(id, None);
        }
    }

    /// True once for a link at most, so that a server that cannot list costs one wait.
    fn needs_tools_before(&mut self, id: LinkId, method: &str) -> bool {
        let link = self.link(id);
        let is_first_call =
            method == mcp::CALL_TOOL && !std::mem::replace(&mut link.has_called_tool, true);
        is_first_call && !link.settings.observes() && link.tools.is_none()
    }

    pub(super) fn enqueue_request(&mut self, op: OpNumber, line: &str) {
        let id = self.calls[&op].link;
        self.timers.set(Timer::Hold(op), self.now + self.links[&id].settings.hold);
        self.enqueue(id, Queued { request: Some(op), line: line.to_owned() });
    }

    pub(super) fn enqueue_notification(&mut self, id: LinkId, line: &str) {
        self.enqueue(id, Queued { request: None, line: line.to_owned() });
    }

    fn enqueue(&mut self, id: LinkId, queued: Queued) {
        let link = self.link(id);
        link.queued_bytes += queued.line.len();
        link.queue.push_back(queued);
        // Those that wait go first, so that input keeps its order.
        self.release_held();
        self.advance_link(id);
    }

    /// Starts the server if something waits for it, and sends what can be sent.
    pub(super) fn advance_link(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        if link.phase == Phase::Down && !link.closing {
            if !link
                .queue
                .iter()
                .any(|q| q.request.map_or(!link.has_worked, |op| self.calls.contains_key(&op)))
            {
                link.queue.clear();
                link.queued_bytes = 0;
            } else if self.now < link.next_start {
                self.timers.set(Timer::Restart(id), link.next_start);
            } else {
                (link.phase, link.next_start) = (Phase::Starting, self.now + RESTART_INTERVAL);
                self.effects.push(Effect::Spawn(id));
            }
        }
        while self.links[&id].is_open()
            && let Some(queued) = self.link(id).queue.pop_front()
        {
            self.link(id).queued_bytes -= queued.line.len();
            match queued.request {
                None => self.effects.push(Effect::ToServer {
                    link: id,
                    line: queued.line,
                    request: None,
                }),
                Some(op) => self.send_queued(id, op, queued),
            }
        }
    }

    fn send_queued(&mut self, id: LinkId, op: OpNumber, queued: Queued) {
        let (Ok(Message::Request(request)), true) =
            (Message::parse(&queued.line), self.calls.contains_key(&op))
        else {
            return;
        };
        if self.needs_tools_before(id, &request.method) {
            self.link(id).queue_first(queued);
            return self.list_tools(id, None);
        }
        let tool = request.tool();
        let edited = match tool.as_deref().filter(|tool| self.needs_admission(id, tool)) {
            Some(tool) => self.admit(id, op, &request, tool),
            None => Ok(None),
        };
        let edited = match edited {
            Ok(edited) => edited,
            Err(obstacle) => return self.meet(obstacle, id, op, queued),
        };
        self.timers.clear(Timer::Hold(op));
        let side_effects = self.has_side_effects(id, &request.method, tool.as_deref());
        self.emit(Event::Sent { op, side_effects });
        let upstream = self.upstream_id(id);
        match edited.as_deref().map(Message::parse) {
            Some(Ok(Message::Request(edited))) => self.send(op, upstream, &edited),
            _ => self.send(op, upstream, &request),
        }
    }

    /// A call goes on without the tool list, but not without a server.
    pub(super) fn hold_expired(&mut self, op: OpNumber) {
        let Some(call) = self.calls.get(&op).filter(|call| call.stage == Stage::Unsent) else {
            return;
        };
        match self.links[&call.link].phase {
            Phase::Listing => self.open_link(call.link),
            Phase::Starting => {}
            Phase::Open => {
                self.refuse(op, "an earlier call on the same file has not ended within `hold`")
            }
            _ => self.refuse(op, "the server exited, and was not back within `hold`"),
        }
    }

    pub fn server_started(&mut self, now: Time, id: LinkId, process: Leader) {
        self.now = now;
        self.emit(Event::Spawned { link: id, process });
        self.set_link_state(id, LinkState::Connecting, None);
        let link = self.link(id);
        link.has_lost_folder = false;
        if link.phase != Phase::Starting {
            return;
        }
        let (method, params) = match (&link.handshake, &link.protocol_meta) {
            (Some(request), _) if link.has_worked => {
                (mcp::INITIALIZE, Object::at(request, &["params"]).unwrap_or_default().to_string())
            }
            (None, Some(_)) if link.has_worked => (mcp::DISCOVER, link.own_params().to_string()),
            _ => return self.open_link(id),
        };
        link.phase = Phase::Greeting;
        self.timers.set(Timer::Grace(id), now + START_GRACE);
        self.ask_server(
            id,
            Upstream::Greeting,
            method,
            &Object::parse(&params).unwrap_or_default(),
        );
    }

    pub(super) fn ask_server(
        &mut self,
        id: LinkId,
        purpose: Upstream,
        method: &str,
        params: &Object<'_>,
    ) {
        let upstream = self.upstream_id(id);
        self.link(id).upstream.insert(upstream, purpose);
        self.say_to_server(id, None, answer::request(upstream, method, params));
    }

    pub(super) fn greeted(&mut self, id: LinkId, response: &Response<'_>) {
        let link = self.link(id);
        match (link.phase, link.handshake.is_some()) {
            (Phase::Greeting, true) if response.result.is_none() => return self.end_server(id),
            (Phase::Greeting, true) => {
                link.introduction = Some(response.line.to_owned());
                self.say_to_server(id, None, answer::notification(mcp::INITIALIZED))
            }
            (Phase::Greeting, false) => {}
            _ => return,
        }
        self.link_answered(id, response);
        self.open_link(id);
    }

    pub(super) fn open_link(&mut self, id: LinkId) {
        self.link(id).phase = Phase::Open;
        self.timers.clear(Timer::Grace(id));
        self.timers.clear(Timer::Listing(id));
        self.advance_link(id);
    }

    pub(super) fn link_answered(&mut self, id: LinkId, response: &Response<'_>) {
        let link = self.link(id);
        link.has_worked |= response.result.is_some();
        if std::mem::replace(&mut link.has_answered, true) {
            return;
        }
        if link.closing {
            self.start_grace(id);
        } else if link.client.is_some() && link.phase != Phase::Ending {
            self.set_link_state(id, LinkState::Connected, None);
        }
    }

    /// The server's folder was deleted, or replaced by another of the same name.
    pub fn server_lost_its_folder(&mut self, now: Time, id: LinkId) {
        self.now = now;
        let reason = "its working directory was deleted; the next server process gets the new one";
        self.links.entry(id).and_modify(|link| link.has_lost_folder = true);
        if let Some(state) = self.state.links.get(&id).map(|link| link.state) {
            self.set_link_state(id, state, Some(reason.into()));
        }
    }

    pub(super) fn set_link_state(
        &mut self,
        link: LinkId,
        state: LinkState,
        reason: Option<String>,
    ) {
        if self
            .state
            .links
            .get(&link)
            .is_some_and(|old| (old.state, &old.reason) != (state, &reason))
        {
            self.emit(Event::Link { link, state, reason });
        }
    }
}
