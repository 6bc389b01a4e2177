//! Knowing which tools only read, from the lists that pass by or from a listing of our own.

use super::Engine;
use super::links::{Phase, Upstream};
use super::timers::Timer;
use crate::config::profile::Profile;
use crate::journal::{Event, LinkId, Medium};
use crate::wire::mcp::{self, MethodKind, Tool};
use crate::wire::message::Response;

/// Tools past this many count as side-effecting.
const MOST_TOOLS: usize = 10_000;
const MOST_ARGUMENTS: usize = 200;

impl<M: Medium> Engine<M> {
    pub(super) fn has_side_effects(&self, link: LinkId, method: &str, tool: Option<&str>) -> bool {
        match (mcp::kind(method), tool) {
            (MethodKind::Fetch | MethodKind::Housekeeping, _) => false,
            (MethodKind::Tool, Some(name)) => {
                let link = &self.links[&link];
                link.has_side_effects(name, link.tool(name).is_some_and(|tool| tool.read_only))
            }
            _ => true,
        }
    }

    /// Gives the link these tools, and the profile that they match.
    pub(super) fn equip(&mut self, id: LinkId, tools: &[Tool]) {
        let link = self.link(id);
        let tools = tools.iter().map(|tool| (tool.name.clone(), tool.clone())).collect();
        link.profile = Profile::choose(&link.own_profiles, &tools).into();
        link.tools = Some(tools);
        let name = link.profile.name.clone();
        if name != self.state.profile {
            self.emit(Event::Profile { name, faults: self.state.profile_faults.clone() });
        }
    }

    pub(super) fn list_tools(&mut self, id: LinkId, cursor: Option<&str>) {
        if cursor.is_none() {
            self.timers.set(Timer::Listing(id), self.now + self.links[&id].settings.hold);
        }
        let link = self.link(id);
        link.phase = Phase::Listing;
        let mut params = link.own_params();
        match cursor {
            Some(cursor) => params.set("cursor", cursor.to_owned()),
            None => link.tool_pages.clear(),
        }
        self.ask_server(id, Upstream::Tools, mcp::LIST_TOOLS, &params);
    }

    pub(super) fn own_tools_page(&mut self, link: LinkId, response: &Response<'_>) {
        self.link_answered(link, response);
        let cursor = self.take_tools_page(link, response);
        match (self.links[&link].phase, cursor) {
            (Phase::Listing, Some(cursor)) => self.list_tools(link, Some(cursor)),
            (Phase::Listing, None) => self.open_link(link),
            _ => {}
        }
    }

    /// Returns the cursor of the next page, if there is one.
    pub(super) fn take_tools_page<'a>(
        &mut self,
        id: LinkId,
        response: &Response<'a>,
    ) -> Option<&'a str> {
        let (page, cursor) = mcp::tools_page(response.line)?;
        let page = page.into_iter().map(|tool| Tool {
            name: self.recording.quote(&tool.name),
            arguments: tool
                .arguments
                .iter()
                .take(MOST_ARGUMENTS)
                .map(|a| self.recording.quote(a))
                .collect(),
            ..tool
        });
        let link = self.links.get_mut(&id)?;
        let known = link.tool_pages.len();
        link.tool_pages.extend(page.map(|tool| (tool.name.clone(), tool)));
        // A page with nothing new comes from a server whose cursor goes round in a circle.
        if cursor.is_some() && (known + 1..MOST_TOOLS).contains(&link.tool_pages.len()) {
            return cursor;
        }
        let tools: Vec<_> =
            std::mem::take(&mut link.tool_pages).into_values().take(MOST_TOOLS).collect();
        self.equip(id, &tools);
        if self.state.tools.as_ref() != Some(&tools) {
            self.emit(Event::Tools { link: id, tools });
        }
        None
    }
}
