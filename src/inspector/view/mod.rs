//! Drawing. Views read the [`App`] and change nothing.

mod bars;
mod bindings;
mod cells;
mod dialogs;
mod grid;
mod lists;
mod overview;
mod page;
mod processes;
mod theme;
mod welcome;

pub use dialogs::help_length;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect, Size};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

use super::app::{App, Tab};

const SMALLEST: Size = Size::new(40, 12);
/// From this width on, Operations shows the selected call beside the list.
const PREVIEW_FROM: u16 = 150;

/// The screen's parts. The state needs them too, to page and to wrap.
pub struct Areas {
    header: Rect,
    pub main: Rect,
    pub preview: Option<Rect>,
    message: Rect,
    footer: Rect,
}

impl Areas {
    pub fn of(size: Size) -> Areas {
        let line = Constraint::Length(1);
        let [header, main, message, footer] =
            Layout::vertical([line, Constraint::Fill(1), line, line]).areas(size.into());
        let width = main.width / 5 * 2;
        let preview =
            (main.width >= PREVIEW_FROM).then(|| Rect { x: main.right() - width, width, ..main });
        Areas { header, main, preview, message, footer }
    }

    pub fn page(&self) -> usize {
        self.main.height.saturating_sub(2).into()
    }

    /// Inside the borders, the selection's marker and a margin.
    pub fn text_width(area: Rect) -> usize {
        area.width.saturating_sub(5).into()
    }
}

pub fn draw(frame: &mut Frame<'_>, app: &App) {
    let size = frame.area().as_size();
    if size.width < SMALLEST.width || size.height < SMALLEST.height {
        let needed = format!(
            "lanewatch needs {}×{}; this is {}×{}.",
            SMALLEST.width, SMALLEST.height, size.width, size.height
        );
        return frame.render_widget(
            Paragraph::new(Line::from(needed)).wrap(Wrap { trim: true }),
            frame.area(),
        );
    }
    let areas = Areas::of(size);
    bars::header(frame, areas.header, app);
    match (&app.details, app.tab) {
        _ if let Some(console) = &app.console => {
            processes::console(frame, areas.main, app, console)
        }
        (Some(details), _) => page::draw(frame, areas.main, app, details, true),
        (None, _) if app.survey.shown().next().is_none() => welcome::draw(frame, areas.main, app),
        (None, Tab::Overview) => overview::draw(frame, areas.main, app),
        (None, Tab::Processes) => processes::list(frame, areas.main, app),
        (None, Tab::Threads | Tab::Carriers) => bindings::list(frame, areas.main, app),
        (None, Tab::Wire) => lists::wire(frame, areas.main, app),
        (None, Tab::Operations) => match app.preview.as_ref().zip(areas.preview) {
            Some((preview, side)) => {
                lists::operations(
                    frame,
                    Rect { width: areas.main.width - side.width, ..areas.main },
                    app,
                );
                page::draw(frame, side, app, preview, false);
            }
            None => lists::operations(frame, areas.main, app),
        },
    }
    bars::message(frame, areas.message, app);
    bars::footer(frame, areas.footer, app);
    dialogs::draw(frame, areas.main, app);
}
