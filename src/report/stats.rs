//! Totals for each server and tool.
