//! Whether the recording proves that a tool was, or was never, called.
