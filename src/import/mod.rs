//! Saved recordings, ours and other tools', as a home that can be read.
