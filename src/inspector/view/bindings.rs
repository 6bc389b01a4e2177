//! The Threads and Carriers screens, and their rows on the Overview.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use super::grid::Column;
use super::{cells, lists, theme};
use crate::inspector::app::{App, Tab};
use crate::inspector::bindings::BindingRow;
use crate::report::binding;
use crate::state::Binding;
use crate::text;

const EXPLANATION: u16 = 5;

const THREADS: &[Column] = &[
    Column::new("id", 8, 16),
    Column::new("state", 8, 11),
    Column::new("server", 6, 16).drops(1),
    Column::new("sandbox", 7, 20).drops(5),
    Column::new("approval", 8, 10).drops(3),
    Column::stretch("why", 20).drops(4),
    Column::new("age", 3, 4).right().drops(2),
];

pub const CARRIERS: &[Column] = &[
    Column::new("id", 8, 16),
    Column::new("state", 7, 7),
    Column::new("server", 6, 16).drops(2),
    Column::new("v", 1, 4).drops(1),
    Column::new("expires", 7, 9).drops(4),
    Column::new("session", 7, 11).drops(3),
    Column::new("pin", 6, 10),
    Column::stretch("scope or reason", 16).drops(5),
];

const NO_THREADS: [&str; 3] = [
    "No Codex thread has been seen yet.",
    "",
    "Run `lanewatch wrap --launcher codex`, and give that path to the app that hosts Codex. A \
     thread that Codex has unloaded is then resumed as narrow as it was, or waits here for you.",
];

const NO_CARRIERS: [&str; 3] = [
    "No carrier has been paired yet.",
    "",
    "A carrier is a grant that a server binds to one MCP session. Where a server's profile \
     describes them, they appear here, with the reason when a pairing breaks.",
];

pub fn list(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let (columns, lesson) =
        if app.tab == Tab::Threads { (THREADS, NO_THREADS) } else { (CARRIERS, NO_CARRIERS) };
    let (rows, selected) = (&app.bindings.rows, app.bindings.selected);
    // A row has too little room for the reason, which is what the person has come for.
    let chosen = app.bindings.selected().filter(|_| area.height >= 2 * EXPLANATION);
    let [area, below] = Layout::vertical([
        Constraint::Fill(1),
        Constraint::Length(chosen.map_or(0, |_| EXPLANATION)),
    ])
    .areas(area);
    if let Some((_, each)) = chosen.map(|row| row.get(&app.survey)) {
        let block = theme::panel(cells::foreign(each.id()), Style::new().dim());
        let [allows, note] = [binding::authority(each), binding::note(each, app.now)]
            .map(|words| app.secrets.line(&words, 500));
        cells::teach(frame, block.inner(below), vec![allows.bold().into(), note.into()]);
        frame.render_widget(block, below);
    }
    lists::plain(frame, area, app, (columns, lesson), (rows, selected), |each| {
        Some(row(app, *each))
    });
}

pub fn row(app: &App, row: BindingRow) -> Vec<Line<'static>> {
    let (server, each) = row.get(&app.survey);
    let foreign = |words: &str| Line::from(app.secrets.line(words, 300));
    let note = binding::note(each, app.now);
    let mut cells = vec![
        cells::foreign(each.short_id()).dim().into(),
        theme::binding(server, each, app.now).into(),
        cells::server(app, server),
    ];
    match each {
        Binding::Thread(thread) => {
            let grant = thread.settings.as_ref().map(|settings| &settings.grant);
            cells.extend([
                foreign(grant.map_or("unknown", |grant| grant.sandbox())),
                foreign(grant.map_or("unknown", |grant| grant.approval())),
                if thread.failures > 0 { foreign(&note) } else { foreign(&note).dim() },
                text::age(app.now.since(thread.changed)).dim().into(),
            ]);
        }
        Binding::Carrier(carrier) => {
            let pin = binding::pin(carrier, app.now);
            cells.extend([
                foreign(
                    &carrier
                        .version
                        .as_ref()
                        .map(|version| format!("v{version}"))
                        .unwrap_or_default(),
                ),
                binding::expiry(carrier, app.now).into(),
                format!("session {}", carrier.session).dim().into(),
                if carrier.is_pinned(app.now) { pin.green() } else { pin.dim() }.into(),
                if note.is_empty() {
                    foreign(&binding::authority(each))
                } else {
                    foreign(&note).yellow()
                },
            ]);
        }
    }
    cells
}

/// In the columns of an operation that needs the person.
pub fn need_row(app: &App, row: BindingRow) -> Vec<Line<'static>> {
    let (server, each) = row.get(&app.survey);
    let what = [
        cells::foreign(&binding::name(each)).bold(),
        format!(" {}", app.secrets.line(&binding::authority(each), 200)).into(),
    ];
    vec![
        theme::binding(server, each, app.now).into(),
        Line::default(),
        cells::server(app, server),
        Line::from_iter(what),
        app.secrets.line(&binding::note(each, app.now), 200).into(),
        text::age(app.now.since(each.changed())).dim().into(),
    ]
}
