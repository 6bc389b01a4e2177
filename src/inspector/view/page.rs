//! Whole pages of text: the details of a row, and the welcome for an empty home.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::grid::draw_clipped;
use super::{cells, theme};
use crate::inspector::app::{App, Subject};
use crate::inspector::details::Details;
use crate::report::status::{HOW_TO_WRAP, NO_SERVERS};
use crate::report::{binding, summary};
use crate::text;

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App, details: &Details, has_cursor: bool) {
    let mut block = theme::panel(title(app, details.subject), Style::new().dim());
    let inside = block.inner(area);
    let page = usize::from(inside.height);
    let top = details.top(page);
    if details.len() > page {
        let position = format!("{}–{} of {}", top + 1, top + page, cells::number(details.len()));
        block = block.title_bottom(theme::caption(position.dim()).right_aligned());
    }
    frame.render_widget(block, area);
    for (index, place) in (top..).zip(inside.rows()) {
        let Some(row) = details.row(index) else { break };
        let marker = if has_cursor && index == details.cursor {
            "▶ ".fg(theme::ACCENT)
        } else {
            "  ".into()
        };
        let pieces =
            row.pieces.iter().map(|(ink, text)| Span::styled(text.as_str(), theme::ink(*ink)));
        draw_clipped(frame, place, &[marker].into_iter().chain(pieces).collect());
    }
}

fn title(app: &App, subject: Subject) -> Line<'static> {
    let label = |server| cells::foreign(&app.survey.label(server));
    let parts = match subject {
        Subject::Op(row) => {
            let (server, op) = row.get(&app.survey);
            let place =
                cells::foreign(&summary::place(server, server.state.definition.project())).dim();
            vec![
                server.id(op).to_string().bold(),
                theme::state(op),
                cells::foreign(op.title()).bold(),
                place,
            ]
        }
        Subject::Server(place) => {
            let server = &app.survey.servers[place];
            vec![
                label(server).bold(),
                Span::styled(server.health().word(), theme::health(server.health()).1),
            ]
        }
        Subject::Binding(row) => {
            let (server, each) = row.get(&app.survey);
            vec![
                cells::foreign(&binding::name(each)).bold(),
                theme::binding(server, each, app.now),
                label(server).dim(),
            ]
        }
        Subject::Line(row) => {
            let (server, op) = row.get(&app.survey);
            let id = op.map(|op| server.id(op).to_string().dim());
            ["Wire".bold(), label(server)].into_iter().chain(id).collect()
        }
    };
    parts.into_iter().flat_map(|part| ["  ".into(), part]).skip(1).collect()
}

pub fn welcome(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let block = theme::panel("Servers".bold(), Style::new().dim());
    let inside = block.inner(area);
    frame.render_widget(block, area);
    let home = cells::foreign(&app.survey.home.root().to_string_lossy());
    let lines: Vec<Line<'_>> = match (&app.fault, app.survey.only_in()) {
        (Some(fault), _) => vec!["".into(), cells::foreign(fault).red().into()],
        _ if app.is_loading() => vec!["".into(), "Reading the history…".dim().into()],
        (None, Some(folder)) => vec![
            "".into(),
            cells::foreign(&format!("No server has run in {}.", folder.display())).bold().into(),
            "".into(),
            "Start lanewatch without --here to see every project.".into(),
        ],
        (None, None) => [
            vec!["".into(), NO_SERVERS.bold().into(), "".into()],
            first_step(&app.options.wrappable, inside.width),
            vec![
                "".into(),
                "Restart the agent, and its calls appear here as they happen.".into(),
                "".into(),
                around_command("To look around first, run ", "lanewatch demo", "."),
                "".into(),
                format!("Watching {home}").dim().into(),
            ],
        ]
        .concat(),
    };
    cells::teach(frame, inside, lines);
}

fn first_step(wrappable: &[(&'static str, Vec<String>)], width: u16) -> Vec<Line<'static>> {
    let Some(column) = wrappable.iter().map(|(agent, _)| agent.len() + 2).max() else {
        let [before, after] = HOW_TO_WRAP;
        return vec![
            "In your agent's MCP config, put `lanewatch run --` in front of a command:".into(),
            "".into(),
            format!("- {before}").red().into(),
            format!("+ {after}").green().into(),
        ];
    };
    // A row for each agent, so that all nine fit on a small screen.
    let room = usize::from(width).saturating_sub(column + 7);
    let rows = wrappable.iter().map(|(agent, servers)| {
        let names = cells::foreign(&text::clip(&servers.join(", "), room));
        Line::from_iter([format!("  {agent:column$}").bold(), names])
    });
    let advice =
        around_command("Run ", "lanewatch wrap", " to put it in front of these. It asks first.");
    [advice, "".into()].into_iter().chain(rows).collect()
}

fn around_command(
    before: &'static str,
    command: &'static str,
    after: &'static str,
) -> Line<'static> {
    Line::from_iter([before.into(), command.fg(theme::ACCENT), after.into()])
}
