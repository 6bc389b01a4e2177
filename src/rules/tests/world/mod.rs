//! The real rules, fold and files among model clients that retry, model shims that outlive their
//! keeper, and a model server that counts its effects. The [`Judge`] looks on after every step.

mod judge;
mod schedules;
mod step;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

pub use self::judge::Judge;
use self::judge::{Attempt, Call};
use self::step::Quirk;
pub use self::step::{Step, traffic};
use super::Sim;
use crate::journal::{ClientId, OpNumber};
use crate::rules::{Fate, Order, Resume};
use crate::state::Server;
use crate::sys::mishap::{self, Kind, Mishap};
use crate::wire::http::Rejection;
use crate::wire::json;

/// Every client has it in its environment, and it turns up in some calls and results.
const SECRET: &str = "sk-0123456789abcdef";

const SETTINGS: [&[&str]; 9] = [
    &[],
    &[],
    &["client_timeout=2s", "linger=5s"],
    &["on_cancel=finish", "hold=500ms"],
    &["on_cancel=forward"],
    &["reconnect.attempts=1", "reconnect.exhaustion=unregister", "keepalive=10s"],
    &["linger=5s"],
    &["operation_ids=ask"],
    &["mode=observe", "client_timeout=2s"],
];

/// What a server at a URL may do with a request that it does not run.
const FATES: [fn(&Value) -> Option<Fate>; 4] = [
    |_| Some(Fate::Broken("the connection broke".into())),
    |_| Some(Fate::Unreached("connection refused".into())),
    |_| Some(Fate::Rejected(Rejection::with_status(401))),
    |_| Some(Fate::SessionGone { rejection: Rejection::with_status(404), is_current: true }),
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub clients_over_http: bool,
    pub server_at_url: bool,
}

pub struct World {
    pub sim: Sim,
    pub judge: Judge,
    layout: Layout,
    /// By a number that no other client of this world has.
    shims: BTreeMap<usize, Shim>,
    clients_ever: usize,
}

struct Shim {
    id: ClientId,
    caller: usize,
    setup: Vec<String>,
    resume: Option<Resume>,
    owes_mark: bool,
    /// What the client has written since the last mark.
    unconsumed: Vec<Value>,
    has_ended: bool,
}

impl World {
    pub fn new(layout: Layout) -> World {
        let mut sim = Sim::new();
        sim.is_remote = layout.server_at_url;
        let judge = Judge::new(&sim);
        let mut world = World { sim, judge, layout, shims: BTreeMap::new(), clients_ever: 0 };
        world.take(Step::Connect { caller: 0, settings: 0, greets: true });
        world
    }

    pub fn take(&mut self, step: Step) {
        let before = self.sim.now;
        self.perform(step);
        self.judge.pass(self.sim.now.since(before));
        self.pass_on();
    }

    /// Lets every client and every wait end, after which nothing may be left.
    pub fn end(&mut self) {
        mishap::clear();
        self.sim.settle();
        for client in self.shims.keys().copied().collect::<Vec<_>>() {
            self.close_input(client);
        }
        self.take(Step::Wait("4h"));
        self.judge.close();
        let engine = &self.sim.engine;
        assert!(
            engine.is_idle() && (self.sim.is_remote || self.sim.live.is_empty()),
            "one is left"
        );
        assert!(
            engine.calls.numbers().next().is_none() && engine.next_deadline().is_none(),
            "a call is left"
        );

        let mut reader = Server::new(self.sim.folder.clone());
        reader.catch_up();
        assert_eq!((&reader.fault, reader.state.open().count()), (&None, 0));
        for op in engine.state().operations() {
            let read = reader.state.operation(op.number).map_or(op.state, |read| read.state);
            assert_eq!(read, op.state, "reader and keeper disagree on operation {}", op.number);
        }
    }

    fn perform(&mut self, step: Step) -> Option<()> {
        match step {
            Step::Connect { caller, settings, greets } => self.connect(caller, settings, greets)?,
            Step::Call { client, path, reads, keyed } => {
                let key = keyed.then(|| self.judge.next_id());
                self.call(self.speaking(client)?, Call { path, reads, key });
            }
            Step::Retry { client, call } => {
                self.call(self.speaking(client)?, self.judge.recent_call(call)?.1.call?);
            }
            Step::Discover { client } => {
                self.request(self.speaking(client)?, None, "server/discover", json!({}));
            }
            Step::Cancel { call, timed_out } => self.cancel(call, timed_out)?,
            Step::Progress { running } => {
                let (_, request) = self.choose_running(running)?;
                let params = json!({"progressToken": request["id"], "progress": 1});
                let link = self.sim.running.last()?.0;
                self.sim
                    .say_on(link, json!({"method": "notifications/progress", "params": params}));
                self.sim.settle();
            }
            Step::Finish { running } => _ = self.finish(running),
            Step::LoseAnswer { running } => {
                let attempt = self.finish(running)?;
                let client = self.judge.attempt(attempt).client;
                self.judge.lost_on_its_way(attempt);
                (!mishap::is_dead()).then(|| self.kill_client(client))?;
            }
            Step::CloseInput { .. } if self.layout.clients_over_http => {}
            Step::CloseInput { client } => self.close_input(self.speaking(client)?)?,
            Step::KillClient { client } => {
                self.kill_client(*self.shims.keys().cycle().nth(client)?)?;
            }
            Step::KillServer if self.sim.is_remote => {
                self.sim.running.last()?;
                self.sim.meet_fate(FATES[0](&Value::Null)?);
            }
            Step::KillServer => self.sim.live.last().is_some().then(|| self.sim.crash())?,
            Step::Quirk(quirk) => self.set_quirk(quirk),
            Step::Wait(length) => self.sim.wait(length),
            Step::Sleep => self.sim.sleep(Duration::from_hours(1)),
            Step::SetClockBack => {
                let earlier = self.sim.now - Duration::from_hours(1);
                self.sim.engine.clock_jumped(self.sim.now, earlier);
                self.sim.now = earlier;
                self.sim.settle();
            }
            Step::Order { order, back } => self.order(order, back)?,
            Step::Checkpoint => self.sim.checkpoint(),
            Step::Seal => self.seal()?,
            Step::Prune { seconds } => {
                self.seal()?;
                self.judge.read_lane();
                self.sim.sweep(Duration::from_secs(seconds), u64::MAX).ok()?;
            }
            Step::KillKeeper { again } => self.replace_keeper(again),
            Step::Mishap(mishap) => mishap::plan(mishap),
            Step::MakeRoom => {
                mishap::clear();
                self.sim.settle();
            }
        }
        Some(())
    }

    /// One of the clients that can still write.
    fn speaking(&self, pick: usize) -> Option<usize> {
        self.shims.iter().filter(|(_, shim)| !shim.has_ended).map(|(n, _)| *n).cycle().nth(pick)
    }

    /// Two of three clients are the same caller.
    fn connect(&mut self, caller: usize, settings: usize, greets: bool) -> Option<()> {
        let user = caller % 3 / 2;
        // Over stdio the name in the handshake counts too.
        let caller = 2 * user + usize::from(greets || self.layout.clients_over_http);
        let variable = if self.layout.clients_over_http { "BEARER" } else { "USER" };
        let mut setup = vec![format!("{variable}=user{user}"), format!("API_KEY={SECRET}")];
        // Compiling the default globs would take a fifth of a schedule's time.
        setup.push("ignore_env=[]".into());
        setup.extend(SETTINGS[settings % SETTINGS.len()].iter().map(|item| item.to_string()));
        let id = attach(&mut self.sim, &setup, None);
        let (client, unconsumed) = (self.clients_ever, Vec::new());
        self.clients_ever += 1;
        let shim =
            Shim { id, caller, setup, resume: None, owes_mark: true, unconsumed, has_ended: false };
        self.shims.insert(client, shim);
        self.pass_on();
        if greets {
            let params = json!({"protocolVersion": "2025-11-25", "clientInfo": {"name": "agent"}});
            self.request(client, None, "initialize", params)?;
            self.pass_on();
            self.write(client, json!({"method": "notifications/initialized"}))?;
            self.request(client, None, "tools/list", json!({}))?;
        }
        Some(())
    }

    /// `_meta` tells the attempts apart for the server, and not for the rules.
    fn call(&mut self, client: usize, call: Call) {
        let (id, name) = (self.judge.next_id(), if call.reads { "read" } else { "write" });
        let mut params = json!({
            "name": name,
            "arguments": call.arguments(),
            "_meta": {"attempt": id, "progressToken": id},
        });
        call.key.into_iter().for_each(|key| params["idempotencyKey"] = key.to_string().into());
        self.request(client, Some(call), "tools/call", params);
    }

    fn request(
        &mut self,
        client: usize,
        call: Option<Call>,
        method: &str,
        params: Value,
    ) -> Option<()> {
        let shim = self.shims.get(&client)?;
        let observes = shim.setup.iter().any(|item| item == "mode=observe");
        let id = self.judge.sent(Attempt::new(client, shim.caller, observes, call));
        self.write(client, json!({"id": id, "method": method, "params": params}))
    }

    fn write(&mut self, client: usize, message: Value) -> Option<()> {
        let shim = self.shims.get_mut(&client)?;
        shim.unconsumed.push(message.clone());
        self.sim.send(shim.id, message);
        Some(())
    }

    fn cancel(&mut self, pick: usize, timed_out: bool) -> Option<()> {
        let (id, attempt) = self.judge.recent_call(pick)?;
        let client = attempt.client;
        self.shims.get(&client).filter(|shim| !shim.has_ended)?;
        self.judge.cancelled(id);
        let params =
            json!({"requestId": id, "reason": if timed_out { "timed out" } else { "Stop" }});
        self.write(client, json!({"method": "notifications/cancelled", "params": params}))
    }

    /// Makes one of the running calls the newest, and gives its attempt.
    fn choose_running(&mut self, pick: usize) -> Option<(usize, Value)> {
        let last = self.sim.running.len().checked_sub(1)?;
        self.sim.running.swap(pick % (last + 1), last);
        let request = self.sim.running[last].1.clone();
        Some((judge::attempt_of(&request)?, request))
    }

    fn finish(&mut self, pick: usize) -> Option<usize> {
        let (attempt, request) = self.choose_running(pick)?;
        self.sim.finish(&format!(
            "{} {}",
            judge::result_of(attempt),
            request["params"]["arguments"]
        ));
        Some(attempt)
    }

    fn close_input(&mut self, client: usize) -> Option<()> {
        let shim = self.shims.get_mut(&client)?;
        shim.has_ended = true;
        self.sim.close_input(shim.id);
        Some(())
    }

    /// What has not been passed on yet never arrives.
    fn kill_client(&mut self, client: usize) -> Option<()> {
        let id = self.shims.remove(&client)?.id;
        let agent = self.sim.agent(id);
        agent.lines -= std::mem::take(&mut agent.inbox).len() as u64;
        self.judge.gone(client);
        self.sim.disconnect(id);
        Some(())
    }

    fn set_quirk(&mut self, quirk: Quirk) {
        let sim = &mut self.sim;
        match quirk {
            Quirk::None => {
                (sim.ignores, sim.ignores_eof, sim.is_broken) = Default::default();
                sim.fate = |_| None;
            }
            Quirk::Ignores(method) => sim.ignores.push(method),
            Quirk::IgnoresEof => sim.ignores_eof = true,
            Quirk::Down(fate) if sim.is_remote => sim.fate = FATES[fate % FATES.len()],
            Quirk::Down(_) => sim.is_broken = true,
        }
    }

    fn order(&mut self, pick: usize, back: u64) -> Option<()> {
        let op = OpNumber(self.sim.engine.state().last_op.0.saturating_sub(back));
        let orders = [
            Order::Replay(op),
            Order::Rerun(op, None),
            Order::Cancel(op),
            Order::Dismiss(vec![op]),
            Order::Restart,
            Order::Reconnect,
            Order::Stop,
        ];
        let order = orders.into_iter().cycle().nth(pick)?;
        if let Order::Replay(_) | Order::Rerun(..) = order {
            let span = self.sim.engine.state().operation(op)?.request;
            let request = self.sim.engine.recording().stored(op, span)?;
            let attempt = json::find(&request, &["params", "_meta", "attempt"])?.parse().ok()?;
            self.judge.ordered(attempt, order != Order::Replay(op));
        }
        self.sim.act(order).ok().map(drop)
    }

    fn seal(&mut self) -> Option<()> {
        self.sim.engine.recording().seal().ok()?;
        self.sim.checkpoint();
        Some(())
    }

    /// Does what the keeper does after a batch, unless it has died in the middle of that.
    fn pass_on(&mut self) {
        self.judge.watch_server(&self.sim);
        if !mishap::survives() {
            return self.replace_keeper(None);
        }
        let mut released = Vec::new();
        for (&client, shim) in &mut self.shims {
            let agent = self.sim.agents.get_mut(&shim.id).unwrap();
            if (std::mem::take(&mut shim.owes_mark) || !agent.inbox.is_empty())
                && let Some(mark) = self.sim.engine.take_mark(shim.id)
            {
                let fresh = Resume { client: shim.id, ..Resume::default() };
                let resume = shim.resume.get_or_insert(fresh);
                resume.advance(&mark);
                let known = &self.sim.engine.clients[&shim.id];
                let open = known.waiting.iter().chain(known.inherited.values().copied());
                assert!(resume.open.is_subset(&open.collect()), "{resume:?} holds a closed one");
                shim.unconsumed.clear();
            }
            let is_warned = agent.stderr.iter().any(|line| line.contains("cannot be written"));
            agent.inbox.drain(..).for_each(|line| self.judge.received(client, &line, is_warned));
            released.extend(agent.released.map(|_| client));
        }
        self.judge.end_step();
        if let Some(shim) = released.first().and_then(|client| self.shims.remove(client)) {
            self.judge.released(released[0]);
            self.sim.disconnect(shim.id);
            self.pass_on();
        }
    }

    fn replace_keeper(&mut self, dies_again: Option<usize>) {
        self.judge.keeper_died(self.sim.engine.has_unwritten());
        match dies_again {
            Some(after) => mishap::plan(Mishap { kind: Kind::Death, after, percent: 50 }),
            None if mishap::is_planned() => {}
            None => mishap::clear(),
        }
        self.sim.replace_keeper();
        for (client, mut shim) in std::mem::take(&mut self.shims) {
            let is_known = shim.resume.as_ref().is_none_or(|it| self.sim.engine.can_resume(it));
            if mishap::is_dead() {
                self.shims.insert(client, shim);
            } else if self.layout.clients_over_http || !is_known {
                self.judge.excuse(client);
                self.judge.gone(client);
            } else {
                shim.id = attach(&mut self.sim, &shim.setup, shim.resume.clone());
                for line in &shim.unconsumed {
                    match self.sim.agent(shim.id).released {
                        Some(_) => self.judge.excuse(client),
                        None => self.sim.send(shim.id, line.clone()),
                    }
                }
                if shim.has_ended {
                    self.sim.close_input(shim.id);
                }
                self.shims.insert(client, Shim { owes_mark: true, ..shim });
            }
        }
        self.pass_on();
    }
}

fn attach(sim: &mut Sim, setup: &[String], resume: Option<Resume>) -> ClientId {
    sim.attach_resuming(&setup.iter().map(String::as_str).collect::<Vec<_>>(), resume)
}

/// The journal of a schedule that fails is its story.
impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("SHOW_JOURNAL").is_some() {
            eprintln!("{}", std::fs::read_to_string(self.sim.folder.journal()).unwrap_or_default());
        }
    }
}
