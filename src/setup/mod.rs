//! Putting lanewatch in front of the programs that people already run.

pub mod launcher;
