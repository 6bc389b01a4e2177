//! How long a server takes to answer.

use std::time::Duration;

use crate::state::Operation;
use crate::wire::mcp::{MethodKind, Outcome};

pub struct Latency {
    pub calls: usize,
    pub errors: usize,
    pub p50: Duration,
    pub p95: Duration,
}

impl Latency {
    /// Over the calls that the server itself answered, by nearest rank.
    pub fn of<'a>(operations: impl Iterator<Item = &'a Operation>) -> Option<Latency> {
        let answered = operations.filter(|op| {
            op.response.is_some()
                && op.history().original.is_none()
                && op.kind() != MethodKind::Housekeeping
        });
        let mut timed: Vec<_> = answered
            .map(|op| (op.ended.since(op.began), op.outcome == Some(Outcome::Error)))
            .collect();
        timed.sort_unstable();
        let rank = |percent: usize| {
            Some(timed.get((timed.len() * percent).div_ceil(100).checked_sub(1)?)?.0)
        };
        let errors = timed.iter().filter(|(_, failed)| *failed).count();
        Some(Latency { calls: timed.len(), errors, p50: rank(50)?, p95: rank(95)? })
    }
}
