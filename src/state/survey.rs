//! Every server in a home, folded from its journal and kept up to date. For readers only.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::filter::Filter;
use super::{Link, Operation, Process, State};
use crate::config::Mode;
use crate::journal::{Action, Entry, Event, Lane, LinkState, OpId, OpNumber, Segments, Span, Tail};
use crate::sys::clock::Time;
use crate::sys::home::{Home, ServerFolder};
use crate::text;

pub struct Survey {
    pub home: Home,
    /// In the order they were found, so a position stays valid.
    pub servers: Vec<Server>,
    /// Shows only the servers that run in this folder.
    only_in: Option<PathBuf>,
}

pub struct Server {
    pub folder: ServerFolder,
    pub state: State,
    /// Journal lines that are torn, or of a kind that this release does not know.
    pub unreadable: Vec<Span>,
    /// Why the journal cannot be read any further.
    pub fault: Option<String>,
    /// The keeper ended without closing its files.
    pub keeper_died: bool,
    /// Changes whenever pruning has taken something out of the state.
    pub edition: u32,
    journal: Tail,
    /// The state before the open operations of a dead keeper were cut off.
    as_journaled: Option<State>,
}

/// What one glance at a server should say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// `serve` runs, and has no client.
    Listening,
    Link(LinkState),
    Dead,
    Unreadable,
}

impl Health {
    pub fn word(self) -> &'static str {
        match self {
            Health::Link(state) => state.word(),
            Health::Listening => "listening",
            Health::Dead => "dead",
            Health::Unreadable => "unreadable",
        }
    }
}

impl Survey {
    pub fn new(home: Home, only_in: Option<PathBuf>) -> Survey {
        Survey { home, servers: Vec::new(), only_in }
    }

    /// The whole home as it is now.
    pub fn load(home: Home, only_in: Option<PathBuf>) -> Result<Survey> {
        let mut survey = Survey::new(home, only_in);
        survey.discover()?;
        survey.servers.iter_mut().for_each(Server::catch_up);
        Ok(survey)
    }

    /// Adds the servers that have appeared, without reading them yet.
    pub fn discover(&mut self) -> Result<()> {
        for folder in self.home.servers()? {
            if self.servers.iter().all(|known| known.folder != folder) {
                self.servers.push(Server::new(folder));
            }
        }
        Ok(())
    }

    pub fn only_in(&self) -> Option<&Path> {
        self.only_in.as_deref()
    }

    /// The servers to show, with their positions.
    pub fn shown(&self) -> impl Iterator<Item = (usize, &Server)> {
        self.servers.iter().enumerate().filter(|(_, server)| {
            let definition = &server.state.definition;
            (!definition.name.is_empty() || server.fault.is_some())
                && self.only_in().is_none_or(|folder| folder == Path::new(&definition.cwd))
        })
    }

    /// The operations that the filter admits, oldest first, each with its server's position.
    pub fn operations(&self, filter: &Filter, now: Time) -> Vec<(usize, &Operation)> {
        let mut rows = Vec::new();
        for (position, server) in self.shown() {
            let mut lane = Lane::of(&server.folder);
            let is_admitted = |op: &&Operation| {
                filter.admits(server, op, now)
                    && (filter.words.is_empty()
                        || filter.words.are_at(&mut lane, op.request, op.response))
            };
            // Kept in each server's own order, even if the clock was set back in between.
            let mut latest = Time(0);
            rows.extend(server.state.operations().iter().filter(is_admitted).map(|op| {
                latest = latest.max(op.began);
                (latest, position, op)
            }));
        }
        rows.sort_by_key(|(began, ..)| *began);
        rows.into_iter().map(|(_, position, op)| (position, op)).collect()
    }

    /// The shortest way to type this server: its name, or `name@project` where several share it.
    /// Within one project, the letters of its ids stand for the project.
    pub fn label(&self, server: &Server) -> String {
        let own = &server.state.definition;
        let elsewhere = |(_, other): (usize, &Server)| {
            other.state.definition.name == own.name && other.state.definition.cwd != own.cwd
        };
        let runs_beside = |(_, other): (usize, &Server)| {
            let twin = &other.state.definition;
            (&twin.name, &twin.cwd) == (&own.name, &own.cwd)
                && other.folder != server.folder
                && other.is_running()
        };
        match () {
            () if self.shown().any(runs_beside) => format!("{}@{}", own.name, server.folder.tag),
            () if self.shown().any(elsewhere) => format!("{}@{}", own.name, own.project()),
            () => server.name().to_owned(),
        }
    }

    /// The servers that `NAME`, `NAME@PROJECT` or `NAME@/FOLDER` means. Several are one server
    /// whose command has changed. A running one is meant rather than a stopped namesake.
    pub fn resolve(&self, typed: &str) -> Result<Vec<&Server>> {
        let mut found: Vec<_> =
            self.shown().map(|(_, server)| server).filter(|s| s.answers_to(typed)).collect();
        if found.iter().any(|server| server.folder.has_keeper()) {
            found.retain(|server| server.folder.has_keeper());
        }
        let Some(first) = found.first().map(|server| &server.state.definition) else {
            let names = self.shown().map(|(_, server)| server.name());
            match text::nearest(typed, names) {
                Some(nearest) => bail!("no server is named {typed:?}; did you mean {nearest:?}?"),
                None => bail!("no server has run in {} yet", self.home.root().display()),
            }
        };
        let definitions = || found.iter().map(|server| &server.state.definition);
        if definitions().any(|other| other.cwd != first.cwd) {
            let project_tells = definitions().any(|other| other.project() != first.project());
            let choices: Vec<_> = definitions()
                .map(|d| format!("{}@{}", d.name, if project_tells { d.project() } else { &d.cwd }))
                .collect();
            bail!("{typed:?} runs in several projects; choose one of {}", choices.join(", "));
        }
        if found.iter().filter(|server| server.is_running()).count() > 1 {
            let choices: Vec<_> = found.iter().map(|server| self.label(server)).collect();
            bail!("several servers are named {typed:?}; choose one of {}", choices.join(", "));
        }
        Ok(found)
    }
}

impl Server {
    pub fn new(folder: ServerFolder) -> Server {
        Server {
            journal: Tail::journal(&folder, 0),
            folder,
            state: State::default(),
            unreadable: Vec::new(),
            fault: None,
            keeper_died: false,
            edition: 0,
            as_journaled: None,
        }
    }

    /// The server that an operation belongs to, read whole.
    pub fn of(home: &Home, id: OpId) -> Result<Server> {
        let folder = home.servers()?.into_iter().find(|folder| folder.tag == id.tag);
        let mut server = folder.map(Server::new);
        server.iter_mut().for_each(Server::catch_up);
        if let Some(fault) = server.as_ref().and_then(|server| server.fault.as_ref()) {
            bail!("{fault}");
        }
        server
            .filter(|server| server.state.operation(id.number).is_some())
            .with_context(|| format!("there is no operation {id}; `lanewatch ops` lists them"))
    }

    /// For an id that [`Server::of`] has found, until more is read.
    pub fn operation(&self, id: OpId) -> &Operation {
        self.state.operation(id.number).expect("nothing has been pruned since")
    }

    /// How much journal there is.
    pub fn recorded_bytes(&self) -> u64 {
        Segments::journal(&self.folder).end().unwrap_or(0)
    }

    pub fn folded_bytes(&self) -> u64 {
        self.journal.offset()
    }

    pub fn catch_up(&mut self) {
        while self.advance() {}
    }

    /// Folds a bounded piece of the journal, and says whether anything changed.
    pub fn advance(&mut self) -> bool {
        if self.fault.is_some() {
            return false;
        }
        let torn = self.journal.unfinished().map(|line| line.span);
        let torn = torn.filter(|span| self.unreadable.last() != Some(span));
        let seems_alive = self.is_running();
        // Asked first: a keeper that stops after this has said so in what is read next.
        let is_unattended = (seems_alive || torn.is_some()) && !self.folder.has_keeper();
        match self.read() {
            Ok(false) if is_unattended => {
                self.unreadable.extend(torn);
                if seems_alive {
                    self.cut_off();
                }
            }
            Ok(changed) => return changed,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                if self.journal.offset() == 0 {
                    return false;
                }
                self.journal = Tail::journal(&self.folder, 0);
                self.start_over();
            }
            Err(error) => self.fault = Some(format!("{}: {error}", self.folder.path.display())),
        }
        true
    }

    fn read(&mut self) -> io::Result<bool> {
        let has_read = self.journal.advance(|line| {
            if let Some(state) = self.as_journaled.take() {
                (self.state, self.keeper_died) = (state, false);
            }
            self.unreadable.pop_if(|torn| torn.offset() == line.span.offset());
            match Entry::parse(line.bytes) {
                Some(entry) => {
                    self.edition += u32::from(matches!(entry.event, Event::Pruned { .. }));
                    self.state.apply(&entry);
                }
                None => self.unreadable.push(line.span),
            }
        })?;
        if self.journal.take_start_over() {
            self.start_over();
        }
        Ok(has_read)
    }

    fn start_over(&mut self) {
        (self.state, self.as_journaled, self.keeper_died) = Default::default();
        self.unreadable.clear();
        self.edition += 1;
    }

    /// Shows what the next keeper will find: nobody is running the open operations.
    fn cut_off(&mut self) {
        self.keeper_died = true;
        self.as_journaled = Some(self.state.clone());
        for event in self.state.after_keeper_death() {
            self.state.apply(&Entry { at: self.state.last_event, event });
        }
    }

    pub fn name(&self) -> &str {
        match self.state.definition.name.as_str() {
            "" => self.folder.path.file_name().and_then(|name| name.to_str()).unwrap_or_default(),
            name => name,
        }
    }

    pub fn is_running(&self) -> bool {
        self.state.keeper.is_some() && !self.keeper_died
    }

    /// Why the action cannot run on this server, if it cannot.
    pub fn obstacle(&self, action: Action) -> Option<&'static str> {
        let mut attached = self.state.clients.values().filter(|client| client.detached.is_none());
        match action {
            Action::Stop => self.state.keeper.is_none().then_some("it is not running"),
            _ if !self.is_running() => Some("it is not running; its agent starts it"),
            _ if self.telling_link().is_none_or(|link| link.state == LinkState::Stopped) => {
                Some("no client is using it")
            }
            _ if attached.any(|client| client.mode == Mode::Observe) => {
                Some("its client runs with mode = \"observe\"")
            }
            _ => None,
        }
    }

    pub fn answers_to(&self, typed: &str) -> bool {
        let definition = &self.state.definition;
        match typed.strip_prefix(&definition.name) {
            Some("") => true,
            Some(rest) => rest.strip_prefix('@').is_some_and(|place| {
                [definition.project(), &definition.cwd, &self.folder.tag.to_string()]
                    .contains(&place)
            }),
            None => false,
        }
    }

    pub fn id(&self, op: &Operation) -> OpId {
        OpId { tag: self.folder.tag, number: op.number }
    }

    pub fn process_id(&self, process: &Process) -> OpId {
        OpId { tag: self.folder.tag, number: process.number }
    }

    /// The worst of the links that have a client or are live, or else the last there was.
    pub fn telling_link(&self) -> Option<&Link> {
        let attached = self.state.clients.values().filter(|client| client.detached.is_none());
        let with_client = attached.filter_map(|client| self.state.links.get(&client.link));
        let live = self.state.links.values().filter(|link| !link.state.has_ended());
        let worst = with_client.chain(live).max_by_key(|link| link.state);
        worst.or_else(|| self.state.links.values().next_back())
    }

    pub fn health(&self) -> Health {
        match self.telling_link() {
            _ if self.fault.is_some() => Health::Unreadable,
            _ if self.keeper_died => Health::Dead,
            link if self.is_running()
                && self.state.definition.listen.is_some()
                && link.is_none_or(|link| link.state == LinkState::Stopped) =>
            {
                Health::Listening
            }
            link => Health::Link(link.map_or(LinkState::Stopped, |link| link.state)),
        }
    }

    pub fn needing_person(&self) -> impl Iterator<Item = &Operation> {
        self.state.needing_person()
    }

    /// One of an operation's messages, as stored.
    pub fn payload(&self, op: &Operation, span: Span) -> Result<String> {
        self.recorded(op.number, span)
    }

    pub fn recorded(&self, op: OpNumber, span: Span) -> Result<String> {
        Lane::of(&self.folder).message(op, span)
    }
}
