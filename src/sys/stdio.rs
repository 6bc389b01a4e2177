//! Standard streams, below the standard library's buffers.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

pub fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

pub fn never_blocking(stream: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    Ok(stream)
}

/// Lets a pipe take most messages in one write. Where it cannot, it is only slower.
pub fn widened(pipe: OwnedFd) -> OwnedFd {
    // Linux narrows all of a user's new pipes once they hold 64 MiB together, so this is modest.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 128 << 10);
    pipe
}

/// Blocks until nobody reads the other end, and says whether that could be watched for.
pub fn wait_for_hang_up(stream: impl AsFd) -> bool {
    // macOS watches for nothing unless it is asked, and reports a socket that is only half closed.
    let _ = retry_on_intr(|| poll(&mut [PollFd::new(&stream, PollFlags::HUP)], None));
    writability(stream).intersects(PollFlags::ERR | PollFlags::HUP)
}

/// Whether its reader keeps up: a pipe is empty, or a socket has room.
pub fn is_drained(stream: impl AsFd) -> bool {
    rustix::io::ioctl_fionread(&stream).unwrap_or(0) == 0
        && writability(stream).contains(PollFlags::OUT)
}

/// At this moment.
pub(super) fn writability(stream: impl AsFd) -> PollFlags {
    let mut watched = [PollFd::new(&stream, PollFlags::OUT)];
    let _ = retry_on_intr(|| poll(&mut watched, Some(&Timespec::default())));
    watched[0].revents()
}

/// Points stderr at `/dev/null`, which ends the stream for whoever was reading it.
pub fn release_stderr() -> io::Result<()> {
    Ok(rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?)
}
