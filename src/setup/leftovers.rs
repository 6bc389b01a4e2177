//! The project files that `unwrap` leaves wrapped, which would break once lanewatch is gone.

use std::collections::BTreeSet;

use super::agents::Agent;
use super::plan::{Plan, Request};
use super::{Backups, ConfigFile};
use crate::state::checkpoint;
use crate::sys::home::Home;

/// Outside the working directory: where `wrap --project` has been, and where a server has run.
pub fn elsewhere(
    only: Option<&'static Agent>,
    request: Request<'_>,
    backups: &Backups,
    home: &Home,
) -> Vec<ConfigFile> {
    let servers = home.servers().unwrap_or_default();
    let states = servers.iter().filter_map(|folder| checkpoint::restore(folder).ok());
    let folders: BTreeSet<_> =
        states.map(|state| state.definition.cwd.into()).chain(backups.projects()).collect();
    let mut files = ConfigFile::elsewhere(only, &Vec::from_iter(folders));
    files.retain(|file| Plan::make(file, request).is_ok_and(|plan| plan.changes_something()));
    files
}
