//! The recording in forms that other people and programs read.
