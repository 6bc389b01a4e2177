//! Laying out a page of headings and named facts.

use crate::inspector::document::{Ink, Row, labelled};
use crate::report::mask::Secrets;

pub struct Page {
    pub rows: Vec<Row>,
    pub width: usize,
    pub secrets: Secrets,
}

impl Page {
    pub fn heading(&mut self, title: &str) {
        self.rows.extend([Row::default(), Row::default().with(Ink::Heading, title)]);
    }

    pub fn line(&mut self, label: &str, ink: Ink, text: &str) {
        self.rows.extend(labelled(label, ink, &self.secrets.line(text, 2_000), self.width));
    }

    pub fn fact(&mut self, name: &str, ink: Ink, value: Option<String>) {
        value.iter().for_each(|value| self.line(&format!("{name:14}"), ink, value));
    }
}
