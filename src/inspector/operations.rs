//! The Operations screen's rows: every server's calls in one order, filtered and searched.

use std::cell::RefCell;
use std::collections::HashMap;

use super::scroller::Scroller;
use crate::journal::{Lanes, OpNumber};
use crate::report::mask::Secrets;
use crate::report::summary;
use crate::state::filter::Filter;
use crate::state::{Operation, Server, Survey};
use crate::sys::clock::Time;

/// Summaries that are remembered, which is a few screens' worth.
const SUMMARIES_KEPT: usize = 1_000;
/// A search of small payloads ends within this many turns, however many there are.
const MOST_TURNS: usize = 100;

/// Where an operation is in the [`Survey`]. Sorts by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpRow {
    began: Time,
    pub server: u32,
    number: OpNumber,
}

impl OpRow {
    pub fn new(server: usize, op: &Operation) -> OpRow {
        OpRow { began: op.began, server: server as u32, number: op.number }
    }

    pub fn is_pruned(self, survey: &Survey) -> bool {
        survey.servers[self.server as usize].state.operation(self.number).is_none()
    }

    pub fn get(self, survey: &Survey) -> (&Server, &Operation) {
        let server = &survey.servers[self.server as usize];
        (server, server.state.operation(self.number).expect("rows go when their operations do"))
    }
}

/// Whether an operation's payloads hold the filter's words, and whether it had a response then.
#[derive(Clone, Copy)]
struct Searched {
    found: bool,
    with_response: bool,
}

#[derive(Default)]
pub struct Operations {
    pub all: Vec<OpRow>,
    /// How many of each server's operations are in `all`, and of which edition of its state.
    indexed: HashMap<usize, (usize, u32)>,
    matching: Vec<OpRow>,
    pub typed: String,
    filter: Filter,
    /// By server and position.
    searched: Vec<Vec<Option<Searched>>>,
    /// Payloads that are still to be searched.
    pub unsearched: usize,
    is_stale: bool,
    pub scroller: Scroller<OpRow>,
}

impl Operations {
    pub fn rows(&self) -> &[OpRow] {
        if self.filter.is_empty() { &self.all } else { &self.matching }
    }

    pub fn selected(&self) -> Option<OpRow> {
        self.scroller.selected(self.rows())
    }

    /// Lends the scroller together with the rows that it moves over.
    pub fn scroll(&mut self, act: impl FnOnce(&mut Scroller<OpRow>, &[OpRow])) {
        let mut scroller = std::mem::take(&mut self.scroller);
        act(&mut scroller, self.rows());
        self.scroller = scroller;
    }

    pub fn set_filter(&mut self, typed: String, filter: Filter) {
        (self.typed, self.filter, self.is_stale, self.unsearched) = (typed, filter, true, 0);
        self.searched.clear();
    }

    pub fn index(&mut self, survey: &Survey) {
        self.indexed.retain(|&place, (_, edition)| {
            let is_current = survey.servers[place].edition == *edition;
            if !is_current {
                self.all.retain(|row| row.server as usize != place);
                self.matching.retain(|row| !row.is_pruned(survey));
                self.searched.get_mut(place).map(Vec::clear);
            }
            is_current
        });
        let known = self.all.len();
        for (place, server) in survey.shown() {
            let operations = server.state.operations();
            let (indexed, _) = self.indexed.entry(place).or_insert((0, server.edition));
            self.all.extend(operations[*indexed..].iter().map(|op| OpRow::new(place, op)));
            *indexed = operations.len();
        }
        sort_in_new(&mut self.all, known);
        self.is_stale = true;
    }

    /// Searches payloads newest first, for as long as there is time, and leaves the rest for later.
    pub fn refilter(&mut self, survey: &Survey, now: Time, has_time: &dyn Fn() -> bool) {
        let is_due = std::mem::take(&mut self.is_stale)
            || self.unsearched > 0
            || self.filter.depends_on_time();
        if self.filter.is_empty() || !is_due {
            return;
        }
        self.matching.clear();
        self.unsearched = 0;
        self.searched.resize_with(survey.servers.len(), Vec::new);
        let (mut lanes, mut searches) = (Lanes::default(), 0);
        // Every turn walks all rows, which may use up its time, so it also searches a share of them.
        let fewest_searches = 256.max(self.all.len() / MOST_TURNS);
        for &row in self.all.iter().rev() {
            let (server, op) = row.get(survey);
            if !self.filter.admits(server, op, now) {
                continue;
            }
            if !self.filter.words.is_empty() {
                let searched = &mut self.searched[row.server as usize];
                searched.resize(server.state.operations().len(), None);
                let known = &mut searched[server.state.position(op.number).unwrap_or_default()];
                if known.is_none_or(|known| known.with_response != op.response.is_some()) {
                    if self.unsearched > 0 || searches >= fewest_searches && !has_time() {
                        self.unsearched += 1;
                        continue;
                    }
                    searches += 1
                        + (op.request.length() + op.response.map_or(0, |r| r.length()))
                            / (16 << 10);
                    let lane = lanes.of(&server.folder);
                    let found = self.filter.words.are_at(lane, op.request, op.response);
                    *known = Some(Searched { found, with_response: op.response.is_some() });
                }
                if !known.is_some_and(|known| known.found) {
                    continue;
                }
            }
            self.matching.push(row);
        }
        self.matching.reverse();
    }
}

/// Sorts a list whose first `known` rows are sorted, touching only where the new ones belong.
pub fn sort_in_new<Row: Ord + Copy>(rows: &mut [Row], known: usize) {
    if let Some(earliest) = rows[known..].iter().min().copied() {
        let start = rows[..known].partition_point(|row| *row < earliest);
        rows[start..].sort();
    }
}

/// Rows' summaries, read from the lane when they are first drawn.
#[derive(Default)]
pub struct Summaries(RefCell<HashMap<(OpRow, bool), String>>);

impl Summaries {
    pub fn get(&self, survey: &Survey, row: OpRow, secrets: Secrets) -> String {
        let mut known = self.0.borrow_mut();
        if known.len() > SUMMARIES_KEPT {
            known.clear();
        }
        let (server, op) = row.get(survey);
        let key = (row, secrets == Secrets::Masked);
        known.entry(key).or_insert_with(|| summary::arguments(server, op, secrets)).clone()
    }
}
