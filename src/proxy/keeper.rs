//! The keeper's loop: bytes in, through the rules, to the files, and out.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep};

use super::child::{self, Child};
use super::connection::{self, Shim};
use super::outbox::{Backlog, Valve};
use super::{Inbox, Input};
use crate::config::profile::Profile;
use crate::control::frame::{Kind, Progress};
use crate::control::{Launch, Reply};
use crate::journal::{ClientId, LinkId, secrets_in_command, secrets_in_variable};
use crate::rules::{Arrival, Effect, Ending, Engine, Order};
use crate::state::{Definition, checkpoint};
use crate::sys::clock::Time;
use crate::sys::files::FolderIdentity;
use crate::sys::home::ServerFolder;
use crate::sys::process::Leader;
use crate::text;
use crate::wire::lines::Splitter;

/// How soon after a write the files are synced.
const CHORES_DELAY: Duration = Duration::from_millis(500);
/// How long a new keeper waits for whoever started it.
const FIRST_CONTACT: Duration = Duration::from_secs(5);
/// How long a stopped keeper waits for shims whose agents do not read.
const STOP_PATIENCE: Duration = Duration::from_secs(6);
/// The journal growth between checkpoints, which bounds both memory and the next start.
const CHECKPOINT_EVERY: u64 = 4 << 20;

pub struct Keeper {
    folder: ServerFolder,
    engine: Engine<File>,
    logs: Arc<[File; 2]>,
    inbox: Inbox,
    clients: BTreeMap<ClientId, Attached>,
    links: BTreeMap<LinkId, Linked>,
    /// Connections and other work that the keeper stays for.
    errands: usize,
    stays_until: Option<Time>,
    leaves_at: Option<Time>,
    chores_at: Option<Time>,
    syncing: Option<JoinHandle<()>>,
    checkpointed: u64,
    /// Replies that wait for their orders to be written.
    replies: Vec<(oneshot::Sender<Reply>, Reply)>,
}

struct Attached {
    shim: Shim,
    stdin: Splitter,
}

struct Linked {
    launch: Box<Launch>,
    client: ClientId,
    own_backlog: Arc<Backlog>,
    to_client: Valve,
    child: Option<Child>,
}

impl Keeper {
    pub fn new(
        folder: ServerFolder,
        engine: Engine<File>,
        logs: [File; 2],
        inbox: Inbox,
    ) -> Keeper {
        Keeper {
            folder,
            checkpointed: logs[1].metadata().map_or(0, |journal| journal.len()),
            engine,
            logs: Arc::new(logs),
            inbox,
            clients: BTreeMap::new(),
            links: BTreeMap::new(),
            errands: 0,
            stays_until: Some(Time::now() + FIRST_CONTACT),
            leaves_at: None,
            chores_at: None,
            syncing: None,
            replies: Vec::new(),
        }
    }

    pub fn end_leftover(&mut self, leader: Leader) {
        self.errands += 1;
        let inbox = self.inbox.clone();
        spawn_blocking(move || {
            leader.end_group();
            let _ = inbox.blocking_send(Input::Finished);
        });
    }

    /// Runs until there is no client, no server process and no connection.
    pub async fn run(mut self, mut inputs: mpsc::Receiver<Input>) -> Keeper {
        let (mut batch, mut alarm, mut alarm_at) =
            (Vec::new(), Box::pin(sleep(Duration::ZERO)), None);
        loop {
            let now = Time::now();
            // Input comes first: an answer that is here already has beaten its deadline.
            if !batch.is_empty() {
                self.chores_at.get_or_insert(now + CHORES_DELAY);
            }
            batch.drain(..).for_each(|input| self.take(now, input));
            self.engine.tick(now);
            self.carry_out(now);
            self.chores(now);
            self.stays_until.take_if(|until| *until <= now);
            let is_unneeded =
                self.errands == 0 || self.leaves_at.take_if(|at| *at <= now).is_some();
            if self.engine.is_idle() && is_unneeded && self.stays_until.is_none() {
                return self;
            }

            let deadlines =
                [self.engine.next_deadline(), self.chores_at, self.stays_until, self.leaves_at];
            let next = deadlines.into_iter().flatten().min();
            // An alarm that rings early does no harm, and moving it costs time on every call.
            if let Some(next) = next.filter(|next| alarm_at.is_none_or(|at| *next < at)) {
                alarm.as_mut().reset(Instant::now() + next.since(now).min(Duration::from_mins(1)));
                alarm_at = Some(next);
            }
            tokio::select! {
                biased;
                _ = inputs.recv_many(&mut batch, 16) => {}
                () = &mut alarm, if alarm_at.is_some() => {
                    alarm_at = None;
                    // Timers write too, unless this was only the chores' own.
                    if self.engine.next_deadline().is_some_and(|at| at <= Time::now()) {
                        self.chores_at.get_or_insert(Time::now() + CHORES_DELAY);
                    }
                }
            }
        }
    }

    pub fn close(mut self) {
        self.engine.stop(Time::now());
        self.logs.iter().for_each(|log| _ = log.sync_data());
        self.checkpoint();
    }

    fn take(&mut self, now: Time, input: Input) {
        let engine = &mut self.engine;
        match input {
            Input::FromClient(id, bytes) => {
                if let Some(client) = self.clients.get_mut(&id) {
                    client.shim.read += bytes.len() as u64;
                    client.stdin.feed(&bytes, |line| engine.client_line(now, id, line));
                }
            }
            Input::FromServer(id, bytes) => {
                if let Some(child) = self.links.get_mut(&id).and_then(|link| link.child.as_mut()) {
                    child.stdout.feed(&bytes, |line| engine.server_line(now, id, line));
                }
            }
            Input::FromStderr(id, bytes) => {
                let Some(Linked { client, child: Some(child), .. }) = self.links.get_mut(&id)
                else {
                    return;
                };
                child.stderr.feed(&bytes, |line| engine.server_stderr(now, id, line));
                if let Some(client) = self.clients.get_mut(client) {
                    client.shim.send(Kind::Stderr, &bytes);
                }
            }
            Input::StdinClosed(id) => {
                if let Some(client) = self.clients.get_mut(&id) {
                    client.stdin.finish(|line| engine.client_line(now, id, line));
                }
                engine.client_closed_input(now, id);
            }
            Input::ClientGone(id, lines_written) => {
                self.clients.remove(&id);
                engine.client_gone(now, id, lines_written);
            }
            Input::ServerEnding(id) => engine.server_ending(now, id),
            Input::ServerEnded(id, exit) => {
                if let Some(mut child) = self.links.get_mut(&id).and_then(|link| link.child.take())
                {
                    child.stdout.finish(|line| engine.server_line(now, id, line));
                    child.stderr.finish(|line| engine.server_stderr(now, id, line));
                }
                engine.server_ended(now, id, &Ending::Exited(exit));
                self.name_leader(id);
            }
            Input::Accepted(stream) => {
                (self.errands, self.stays_until) = (self.errands + 1, None);
                tokio::spawn(connection::serve(stream, self.inbox.clone()));
            }
            Input::Finished => self.errands -= 1,
            Input::Attach(launch, shim) => self.attach(now, launch, shim),
            Input::Order(order, reply) => match engine.needs_recall(&order) {
                None => self.act(now, &order, reply),
                Some(op) => {
                    let (folder, inbox) = (self.folder.clone(), self.inbox.clone());
                    spawn_blocking(move || {
                        let whole = checkpoint::recall(&folder, op).unwrap_or_default();
                        let _ =
                            inbox.blocking_send(Input::Recalled(op, Box::new(whole), order, reply));
                    });
                }
            },
            Input::Recalled(op, whole, order, reply) => {
                engine.recall(op, &whole);
                self.act(now, &order, reply);
                // The last checkpoint lacks the operation, so what follows would not apply to it.
                self.carry_out(now);
                self.checkpoint();
            }
            Input::Terminate => {
                engine.stop_links(now, "the keeper was told to terminate");
                self.leaves_at = Some(now + STOP_PATIENCE);
            }
        }
    }

    fn attach(&mut self, now: Time, launch: Box<Launch>, mut shim: Shim) {
        if launch.resume.as_ref().is_some_and(|resume| !self.engine.can_resume(resume)) {
            return shim
                .admit(Err("the recording no longer knows this client; restart the agent".into()));
        }
        let words: Vec<_> =
            launch.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let (command, mut secrets) = secrets_in_command(&words);
        for (name, value) in &launch.environment {
            secrets.extend(secrets_in_variable(&name.to_string_lossy(), &value.to_string_lossy()));
        }
        let cwd = launch.cwd.to_string_lossy().into_owned();
        let definition = Definition { name: launch.name.clone(), command, cwd };
        let settings = launch.settings.clone();
        let profiles = Profile::load_all(&self.folder.home().profiles_folder());
        let (environment, resume) = (&launch.environment, launch.resume.clone());
        let arrival = Arrival { definition, settings, environment, secrets, profiles, resume };
        let (client, link) = self.engine.client_attached(now, arrival);
        shim.admit(Ok(client));
        // Now and not at the first message, so that a person trying it in a terminal is told.
        if let Err(cause) = child::find_program(&launch) {
            self.engine.server_ended(now, link, &Ending::NotStarted(cause.to_string()));
        }
        let (own_backlog, to_client) = (Arc::default(), Valve::default());
        shim.to_server.lead_to(&own_backlog);
        to_client.lead_to(shim.backlog());
        self.clients
            .insert(client, Attached { shim, stdin: Splitter::new(launch.settings.max_message) });
        self.links.insert(link, Linked { launch, client, own_backlog, to_client, child: None });
    }

    fn act(&mut self, now: Time, order: &Order, reply: oneshot::Sender<Reply>) {
        if *order == Order::Stop {
            self.leaves_at = Some(now + STOP_PATIENCE);
        }
        self.replies
            .push((reply, self.engine.act(now, order).map_err(|error| format!("{error:#}"))));
    }

    fn carry_out(&mut self, now: Time) {
        // Starting a server is reported back to the rules, which then have more to say.
        while let effects = self.engine.flush()
            && effects
                .into_iter()
                .fold(false, |spawned, effect| self.perform(now, effect) | spawned)
        {}
        for (&client, Attached { shim, stdin }) in &mut self.clients {
            let consumed = shim.read - stdin.held() as u64;
            let mark = shim.needs_mark(consumed).then(|| self.engine.take_mark(client)).flatten();
            shim.flush(mark.map(|mark| Progress { client, consumed, mark }));
        }
        self.links.retain(|id, link| {
            link.child.iter_mut().for_each(Child::flush);
            link.own_backlog.set_held(self.engine.is_backlogged(*id));
            self.engine.has_link(*id)
        });
        for (reply, outcome) in self.replies.drain(..) {
            let unwritten = "the journal cannot be written; make room in the lanewatch home";
            let _ = reply.send(if self.engine.has_unwritten() {
                Err(unwritten.into())
            } else {
                outcome
            });
        }
    }

    /// Says whether it was a spawn.
    fn perform(&mut self, now: Time, effect: Effect) -> bool {
        match effect {
            Effect::Spawn(link) => {
                self.spawn(now, link);
                return true;
            }
            Effect::ToServer { link, line, .. } => {
                self.with_child(link, |child| child.gather(&line))
            }
            Effect::CloseInput(link) => self.with_child(link, Child::close_input),
            Effect::EndGroup(link) => self.with_child(link, Child::end_group),
            Effect::Rewire { client, from, to } => _ = self.rewire(client, from, to),
            Effect::ToClient { client, line } => self.with_shim(client, |shim| shim.gather(&line)),
            Effect::Tell { client, text } => {
                let text = format!("lanewatch: {}\n", text::printable(&text));
                self.with_shim(client, |shim| shim.send(Kind::Stderr, text.as_bytes()));
            }
            Effect::Release { client, status } => {
                self.with_shim(client, |shim| shim.send(Kind::Exit, &[status]));
                self.clients.remove(&client);
            }
        }
        false
    }

    /// The link's next server process gets the new client's environment.
    fn rewire(&mut self, client: ClientId, from: LinkId, to: LinkId) -> Option<()> {
        let fresh = self.links.get_mut(&from)?;
        fresh.client = ClientId::default();
        let launch = fresh.launch.clone();
        let (link, shim) = (self.links.get_mut(&to)?, &self.clients.get(&client)?.shim);
        (link.client, link.launch) = (client, launch);
        shim.to_server.lead_to(&link.own_backlog);
        link.to_client.lead_to(shim.backlog());
        self.name_leader(to);
        Some(())
    }

    fn with_child(&mut self, link: LinkId, act: impl FnOnce(&mut Child)) {
        self.links.get_mut(&link).and_then(|link| link.child.as_mut()).map(act);
    }

    fn with_shim(&mut self, client: ClientId, act: impl FnOnce(&mut Shim)) {
        self.clients.get_mut(&client).map(|client| &mut client.shim).map(act);
    }

    fn spawn(&mut self, now: Time, id: LinkId) {
        // Its client can have left in the same batch that asked for it.
        let Some(link) = self.links.get_mut(&id).filter(|_| self.engine.has_link(id)) else {
            return;
        };
        let (own, client) = (link.own_backlog.clone(), link.to_client.clone());
        match Child::spawn(id, &link.launch, own, client, &self.inbox) {
            Ok(child) => {
                self.engine.server_started(now, id, link.child.insert(child).leader.clone());
                self.name_leader(id);
            }
            Err(cause) => self.engine.server_ended(now, id, &Ending::NotStarted(cause.to_string())),
        }
    }

    /// Tells the shim which group to end if this keeper dies.
    fn name_leader(&mut self, id: LinkId) {
        let Some(link) = self.links.get(&id) else { return };
        let leader = crate::control::line(&link.child.as_ref().map(|child| &child.leader));
        self.with_shim(link.client, |shim| shim.send(Kind::Leader, &leader));
    }

    /// What follows traffic but need not hold it up. An idle keeper has no chores, and sleeps.
    fn chores(&mut self, now: Time) {
        if self
            .engine
            .journal_size()
            .is_some_and(|size| size >= self.checkpointed + CHECKPOINT_EVERY)
        {
            self.checkpoint();
        }
        if self.chores_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        for (id, link) in &mut self.links {
            let current = || FolderIdentity::of(Path::new(&link.launch.cwd));
            if let Some(child) = &mut link.child
                && child.folder.take_if(|started_in| Some(*started_in) != current()).is_some()
            {
                self.engine.server_lost_its_folder(now, *id);
            }
        }
        self.carry_out(now);
        let is_syncing = self.syncing.as_ref().is_some_and(|sync| !sync.is_finished());
        if !is_syncing {
            let logs = self.logs.clone();
            self.syncing =
                Some(spawn_blocking(move || logs.iter().for_each(|log| _ = log.sync_data())));
        }
        if is_syncing || self.engine.has_unwritten() {
            self.chores_at = Some(now + CHORES_DELAY);
        }
    }

    /// A checkpoint that cannot be saved only makes the next start slower.
    fn checkpoint(&mut self) {
        if let Some(size) = self.engine.journal_size() {
            self.engine.compact();
            let _ = checkpoint::save(&self.folder, self.engine.state(), size);
            self.checkpointed = size;
        }
    }
}
