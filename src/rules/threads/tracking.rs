//! Following which threads are loaded and what each may do, from the messages that pass.

use crate::journal::{Event, LinkId, Medium, OpNumber, Opening, Risk, ThreadSettings, ThreadState};
use crate::rules::Engine;
use crate::rules::timers::Timer;
use crate::wire::app_server;
use crate::wire::grant::Grant;
use crate::wire::json::{self, Object};
use crate::wire::message::{Notification, Request, Response};

/// Codex's ids have 36 characters.
const LONGEST_ID: usize = 128;

#[derive(Default)]
pub struct ThreadCall {
    pub thread: Option<String>,
    /// When it was sent.
    pub was_loaded: bool,
    /// It has been sent again after a resume, which happens once.
    pub is_second_try: bool,
    /// Whether it opens a thread with something that Codex forgets.
    has_config: bool,
    /// The settings that hold again if it fails.
    before: Option<ThreadSettings>,
}

impl<M: Medium> Engine<M> {
    /// Says whether the request has to wait. If not, it has been refused or is about to be sent.
    pub(in crate::rules) fn awaits_thread(
        &mut self,
        link: LinkId,
        op: OpNumber,
        request: &Request<'_>,
    ) -> bool {
        let (thread, opens) =
            (app_server::thread_named(request), app_server::opens_thread(&request.method));
        let thread = thread.filter(|id| self.is_trackable(id));
        let threads = &self.links[&link].threads;
        let id = thread.as_deref().unwrap_or_default();
        if threads.revivals.contains_key(id) {
            // The revival has a limit of its own.
            self.timers.clear(Timer::Hold(op));
            return true;
        }
        if let Some(barred) = self.state.threads.get(id).filter(|t| t.link == link && t.is_barred())
        {
            let reason = barred.reason.as_deref().unwrap_or_default();
            self.refuse(
                op,
                &format!(
                    "its thread is barred until the user runs `lanewatch resume {id}`: {reason}"
                ),
            );
            return false;
        }
        if thread.is_none() && !opens {
            return false;
        }
        let was_loaded = threads.loaded.contains_key(id);
        let changes =
            [app_server::START_TURN, app_server::UPDATE_SETTINGS].contains(&&*request.method);
        let params = (opens || changes)
            .then(|| Object::at(request.line, &["params"]))
            .flatten()
            .unwrap_or_default();
        let has_config = app_server::UNSAVED
            .iter()
            .any(|name| params.get(name).is_some_and(|value| value != "null"));
        let before = (changes && was_loaded).then(|| self.expect_change(id, &params)).flatten();
        let call = self.link(link).threads.calls.entry(op).or_default();
        *call = ThreadCall { thread, was_loaded, has_config, before, ..*call };
        false
    }

    fn is_trackable(&self, thread: &str) -> bool {
        (1..=LONGEST_ID).contains(&thread.len()) && self.recording.scrub(thread) == thread
    }

    /// Written before the request is sent, so that no crash can hide a narrowing.
    fn expect_change(&mut self, thread: &str, params: &Object<'_>) -> Option<ThreadSettings> {
        let before = self.settings_of(thread)?;
        let grant =
            before.grant.overridden(&Object::parse(&self.recording.scrub(params.to_string()))?)?;
        self.set_settings(thread, ThreadSettings { grant, is_unsure: true, ..before.clone() });
        Some(before)
    }

    pub(super) fn track_answer(
        &mut self,
        link: LinkId,
        op: OpNumber,
        response: &Response<'_>,
    ) -> Option<()> {
        let call = self.link(link).threads.calls.remove(&op)?;
        let method = self.state.operation(op)?.subject.method.clone();
        let result = response.result.as_ref().and_then(|_| json::find(response.line, &["result"]));
        if app_server::opens_thread(&method) {
            return self.thread_opened(link, op, call.has_config, result?);
        }
        let thread = call.thread?;
        if let Some(before) = call.before
            && let Some(asked) = self.settings_of(&thread).filter(|settings| settings.is_unsure)
        {
            let agreed = ThreadSettings { is_unsure: false, ..asked };
            self.set_settings(&thread, if result.is_some() { agreed } else { before });
        }
        let threads = &mut self.link(link).threads;
        match &*method {
            app_server::UNSUBSCRIBE => *threads.loaded.get_mut(&thread)? = false,
            app_server::START_TURN => {
                let turn = json::string(json::find(result?, &["turn", "id"])?)?;
                threads.turns.insert(thread, (turn, Some(op)));
            }
            _ => {}
        }
        Some(())
    }

    fn thread_opened(
        &mut self,
        link: LinkId,
        op: OpNumber,
        has_config: bool,
        result: &str,
    ) -> Option<()> {
        let id = json::string(json::find(result, &["thread", "id"])?)
            .filter(|id| self.is_trackable(id))?;
        let was_subscribed = self.link(link).threads.loaded.insert(id.clone(), true);
        self.set_thread_state(link, &id, ThreadState::Loaded, None, Vec::new());
        let own = Opening {
            server: self.tag.to_string(),
            op,
            request: self.state.operation(op)?.request,
        };
        let earlier = self.settings_of(&id).filter(|_| was_subscribed.is_some());
        let opening = match earlier {
            // A host that joins a loaded thread changes nothing in it.
            Some(earlier) if was_subscribed == Some(true) || !has_config => earlier.opening,
            _ => has_config.then_some(own),
        };
        let grant = self.grant_in(result)?;
        self.set_settings(&id, ThreadSettings { seen: self.now, grant, is_unsure: false, opening });
        Some(())
    }

    pub(super) fn track_notification(
        &mut self,
        link: LinkId,
        thread: &str,
        note: &Notification<'_>,
    ) -> Option<()> {
        let param = |path: &[&str]| json::find(json::find(note.line, &["params"])?, path);
        match &*note.method {
            app_server::THREAD_STARTED => {
                let id =
                    json::string(param(&["thread", "id"])?).filter(|id| self.is_trackable(id))?;
                let threads = &mut self.link(link).threads;
                if !threads.loaded.contains_key(&id) && !threads.revivals.contains_key(&id) {
                    threads.loaded.insert(id.clone(), false);
                    self.set_thread_state(link, &id, ThreadState::Loaded, None, Vec::new());
                }
            }
            app_server::STATUS_CHANGED if param(&["status", "type"]) != Some("\"notLoaded\"") => {}
            app_server::STATUS_CHANGED | app_server::THREAD_CLOSED => {
                let threads = &mut self.link(link).threads;
                threads.turns.remove(thread);
                threads.loaded.remove(thread)?;
                self.set_thread_state(
                    link,
                    thread,
                    ThreadState::Unloaded,
                    Some("Codex unloaded it".into()),
                    Vec::new(),
                );
            }
            app_server::SETTINGS_UPDATED => {
                // What a resume brings about is not the host's choice until it has been verified.
                let is_ours =
                    self.links[&link].threads.revivals.get(thread).is_some_and(|r| r.has_resumed());
                let known =
                    self.state.threads.get(thread).filter(|t| !is_ours && !t.is_barred())?;
                let (known, grant) =
                    (known.settings.clone()?, self.grant_in(param(&["threadSettings"])?)?);
                self.set_settings(thread, ThreadSettings { grant, is_unsure: false, ..known });
            }
            app_server::TURN_STARTED => {
                let turn = json::string(param(&["turn", "id"])?)?;
                let turns = &mut self.link(link).threads.turns;
                if turns.get(thread).is_none_or(|(known, _)| *known != turn) {
                    turns.insert(thread.to_owned(), (turn, None));
                }
            }
            app_server::TURN_COMPLETED => _ = self.link(link).threads.turns.remove(thread),
            _ => {}
        }
        Some(())
    }

    /// A result can hold the whole conversation, of which only the settings are wanted.
    pub(super) fn grant_in(&self, settings: &str) -> Option<Grant> {
        let grant = serde_json::to_string(&Grant::reported(settings)?).ok()?;
        serde_json::from_str(&self.recording.scrub(grant)).ok()
    }

    pub(super) fn settings_of(&self, thread: &str) -> Option<ThreadSettings> {
        self.state.threads.get(thread)?.settings.clone()
    }

    pub(super) fn set_settings(&mut self, thread: &str, settings: ThreadSettings) {
        let settings = ThreadSettings { seen: self.now, ..settings }.into();
        self.emit(Event::ThreadSettings { thread: thread.to_owned(), settings });
    }

    pub(super) fn set_thread_state(
        &mut self,
        link: LinkId,
        thread: &str,
        state: ThreadState,
        reason: Option<String>,
        risks: Vec<Risk>,
    ) {
        let known = self.state.threads.get(thread);
        if known.is_none_or(|t| {
            (t.link, t.state, &t.reason, &t.risks) != (link, state, &reason, &risks)
        }) {
            self.emit(Event::Thread { thread: thread.to_owned(), link, state, reason, risks });
        }
    }
}
