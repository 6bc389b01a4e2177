//! `wrap`.
