//! `upgrade`.
