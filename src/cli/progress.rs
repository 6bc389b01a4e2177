//! A bar on stderr for work that takes long enough to wonder about.

use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const UNNOTICED: Duration = Duration::from_millis(400);

/// It shows only at a terminal, and is wiped when dropped.
pub fn bar(length: u64, what: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%");
    let bar = ProgressBar::with_draw_target(Some(length), ProgressDrawTarget::hidden())
        .with_style(style.expect("the template is fixed"))
        .with_message(what)
        .with_finish(ProgressFinish::AndClear);
    let unfinished = bar.downgrade();
    thread::spawn(move || {
        thread::sleep(UNNOTICED);
        if let Some(bar) = unfinished.upgrade().filter(|bar| !bar.is_finished()) {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    });
    bar
}
