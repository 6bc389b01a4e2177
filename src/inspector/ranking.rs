//! A short list that is ranked anew all the time, and a selection that stays on its row.

use super::scroller::Motion;

pub struct Ranking<Row> {
    pub rows: Vec<Row>,
    pub selected: usize,
}

impl<Row> Default for Ranking<Row> {
    fn default() -> Self {
        Ranking { rows: Vec::new(), selected: 0 }
    }
}

impl<Row: Copy + Eq> Ranking<Row> {
    pub fn selected(&self) -> Option<Row> {
        self.rows.get(self.selected).copied()
    }

    pub fn go(&mut self, motion: Motion, page: usize) {
        self.selected = motion.apply(self.selected, self.rows.len(), page);
    }

    pub fn replace(&mut self, rows: Vec<Row>) {
        let before = self.selected();
        self.selected = rows.iter().position(|row| Some(*row) == before).unwrap_or(0);
        self.rows = rows;
    }
}
