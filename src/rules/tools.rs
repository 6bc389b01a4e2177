//! Knowing which tools only read, from the lists that pass by or from a listing of our own.

use super::Engine;
use super::links::{Phase, Upstream};
use super::timers::Timer;
use crate::journal::{ClientId, Event, LinkId, Medium};
use crate::wire::json::Object;
use crate::wire::mcp::{self, MethodKind, Tool};
use crate::wire::message::Response;

/// Tools past this many count as side-effecting.
const MOST_TOOLS: usize = 10_000;

impl<M: Medium> Engine<M> {
    /// A link's own list comes first: the same tool can write under one environment and only
    /// read under another.
    pub(super) fn has_side_effects(
        &self,
        client: ClientId,
        method: &str,
        tool: Option<&str>,
    ) -> bool {
        match mcp::kind(method) {
            MethodKind::Fetch | MethodKind::Housekeeping => false,
            MethodKind::Unknown => true,
            MethodKind::Tool => {
                let Some((tool, client)) = tool.zip(self.clients.get(&client)) else { return true };
                let hinted = match &self.links[&client.link].read_only_tools {
                    Some(own) => own.contains(tool),
                    None => {
                        self.state.tools.iter().flatten().any(|t| t.read_only && t.name == tool)
                    }
                };
                !hinted && !client.read_only.is_match(tool)
            }
        }
    }

    pub(super) fn list_tools(&mut self, id: LinkId, cursor: Option<&str>) {
        if cursor.is_none() {
            self.timers.set(Timer::Listing(id), self.now + self.links[&id].settings.hold);
        }
        let link = self.link(id);
        link.phase = Phase::Listing;
        let mut params = Object::default();
        if let Some(cursor) = cursor {
            params.set("cursor", cursor);
        } else {
            link.tool_pages.clear();
        }
        if let Some(meta) = link.protocol_meta.clone() {
            params.set("_meta", meta);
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
        let page =
            page.into_iter().map(|tool| Tool { name: self.recording.quote(&tool.name), ..tool });
        let link = self.links.get_mut(&id)?;
        link.tool_pages.extend(page.map(|tool| (tool.name.clone(), tool)));
        if cursor.is_some() && link.tool_pages.len() < MOST_TOOLS {
            return cursor;
        }
        let tools: Vec<_> =
            std::mem::take(&mut link.tool_pages).into_values().take(MOST_TOOLS).collect();
        let read_only = tools.iter().filter(|tool| tool.read_only).map(|tool| tool.name.clone());
        link.read_only_tools = Some(read_only.collect());
        if self.state.tools.as_ref() != Some(&tools) {
            self.emit(Event::Tools { link: id, tools });
        }
        None
    }
}
